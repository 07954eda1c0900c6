// Each takes `{ quota, window, meanEstimate }` and gives `run(call, estimate)`, where `call` resolves with the real cost.
// All keep to SLOTS calls at once, and try a 429 again when the server says to.
import { setTimeout as sleep } from 'node:timers/promises';
import Bottleneck from 'bottleneck';
import PQueue from 'p-queue';
import { Pool } from 'spillway';
import { SLOTS } from './load.mjs';

function spillway({ quota, corrects = true }) {
  const pool = new Pool({
    concurrency: SLOTS,
    maxQueue: Infinity,
    quotas: { tokens: quota },
    retry: { retries: 100, after: (error) => error.retryAfterMs, cooldown: 'pool' },
  });
  return (call, estimate) =>
    pool.run(
      async ({ charge }) => {
        const tokens = await call();
        if (corrects) charge({ tokens });
      },
      { cost: { tokens: estimate } },
    );
}

export const promptContenders = {
  spillway,
  'spillway, no margin': ({ quota, window }) => spillway({ quota: { ...quota, interval: window } }),
  'spillway, no charge': ({ quota }) => spillway({ quota, corrects: false }),

  // A weight counts against `maxConcurrent` as well as the reservoir, so the slots need a limiter of their own.
  bottleneck({ quota: { limit, interval } }) {
    const slots = new Bottleneck({ maxConcurrent: SLOTS });
    const tokens = new Bottleneck({
      reservoir: limit,
      reservoirRefreshAmount: limit,
      reservoirRefreshInterval: interval,
    });
    tokens.on('failed', (error) => error.retryAfterMs);
    return (call, weight) =>
      slots.schedule(async () => {
        const used = await tokens.schedule({ weight }, call);
        if (used !== weight) await tokens.incrementReservoir(weight - used);
      });
  },

  // It counts tasks and not costs, so its cap is as many mean estimates as the quota holds. `strict` makes it slide.
  'p-queue'({ quota: { limit, interval }, meanEstimate }) {
    const queue = new PQueue({
      concurrency: SLOTS,
      intervalCap: Math.floor(limit / meanEstimate),
      interval,
      strict: true,
    });
    const run = (call, priority) =>
      queue.add(call, { priority }).catch(async (error) => {
        if (error.retryAfterMs === undefined) throw error;
        await sleep(error.retryAfterMs);
        return run(call, 1);
      });
    return (call) => run(call, 0);
  },
};
