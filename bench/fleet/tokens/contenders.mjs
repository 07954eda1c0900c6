// Each connects one process, and gives `run(task, estimate)`. A task may resolve with a cost to replace the estimate.
import { once } from 'node:events';
import { CALLERS, PROCESSES, QUOTA } from './load.mjs';

export const contenders = {
  async spillway(url) {
    const { Pool, redisLimit } = await import('spillway');
    const concurrency = PROCESSES * CALLERS;
    const shared = redisLimit('tokens', { url, concurrency, quotas: { tokens: QUOTA }, fallbackConcurrency: 0 });
    const pool = new Pool({ concurrency, maxQueue: Infinity, shared });
    await shared.stats();
    return (task, estimate) =>
      pool.run(
        async ({ charge }) => {
          const tokens = await task();
          if (tokens !== undefined) charge({ tokens });
        },
        { cost: { tokens: estimate } },
      );
  },

  // Its windows are fixed by design: it makes no promise about a sliding one.
  async 'rate-limiter-flexible'(url) {
    const { Redis } = await import('ioredis');
    const { RateLimiterQueue, RateLimiterRedis } = await import('rate-limiter-flexible');
    const storeClient = new Redis(url, { enableOfflineQueue: false });
    await once(storeClient, 'ready');
    const limiter = new RateLimiterRedis({ storeClient, points: QUOTA.limit, duration: QUOTA.interval / 1000 });
    // The limiter only refuses. The queue is its manual's way to wait.
    const queue = new RateLimiterQueue(limiter);
    return async (task, estimate) => {
      await queue.removeTokens(estimate, 'tokens');
      const tokens = await task();
      if (tokens !== undefined) await limiter.reward('tokens', estimate - tokens);
    };
  },
};
