// Each gives `run(call, tenant)` under RATE.
import Bottleneck from 'bottleneck';
import PQueue from 'p-queue';
import { Pool } from 'spillway';
import { ANSWER_MS, RATE } from './load.mjs';

// The peers have no fair queue. The nearest form is a queue for each tenant, which lets a few calls at once into the
// common one: here one more than a tenant needs to use the whole rate alone. That takes knowing how long a call lasts.
const PER_TENANT = Math.ceil((RATE.limit * ANSWER_MS) / RATE.interval) + 1;

function spillway(fair) {
  // As many waiters as one window can start.
  const pool = new Pool({ concurrency: Infinity, maxQueue: RATE.limit, rate: RATE, perKey: { fair } });
  return (call, key) => pool.run(call, { key });
}

export const tenantContenders = {
  spillway: () => spillway(true),
  'spillway, not fair': () => spillway(false),

  // Its manual prefers `minTime` to a reservoir, for a plain rate.
  bottleneck() {
    const overall = new Bottleneck({ minTime: RATE.interval / RATE.limit });
    const group = new Bottleneck.Group({ maxConcurrent: PER_TENANT });
    group.on('created', (limiter) => limiter.chain(overall));
    return (call, tenant) => group.key(tenant).schedule(call);
  },

  'p-queue'() {
    const overall = new PQueue({ intervalCap: RATE.limit, interval: RATE.interval, strict: true });
    const queues = new Map();
    return (call, tenant) => {
      if (!queues.has(tenant)) queues.set(tenant, new PQueue({ concurrency: PER_TENANT }));
      return queues.get(tenant).add(() => overall.add(call));
    };
  },
};
