// `guard(app)` protects a Fastify server. It gives the pool, if it has one.
import { SLOTS } from '../drills.mjs';

const LONGEST_BUSY = 100;

export const busyContenders = {
  spillway: {
    label: 'spillway',
    async guard(app) {
      const { Pool } = await import('spillway');
      const { limitRequests } = await import('spillway/http');
      const pool = new Pool({ concurrency: SLOTS, maxQueue: 100, maxEventLoopBusy: LONGEST_BUSY });
      const limit = limitRequests(pool);
      app.addHook('onRequest', (request, reply, done) => limit(request.raw, reply.raw, done));
      return pool;
    },
  },

  'under-pressure': {
    label: 'under-pressure',
    peer: '@fastify/under-pressure',
    async guard(app) {
      // Its example's delay of 1 000 ms would be five times the callers' patience.
      await app.register(import('@fastify/under-pressure'), {
        maxEventLoopDelay: LONGEST_BUSY,
        maxEventLoopUtilization: 0.98,
        eventLoopUtilizationMode: 'interval',
      });
    },
  },

  unprotected: { label: 'unprotected', guard() {} },
};
