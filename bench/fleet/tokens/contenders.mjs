// Each connects one process, and gives `run(task, estimate, key)`. A task may resolve with its real cost.
import { once } from 'node:events';

export const contenders = {
  async spillway(url, { quota, concurrency, perKey }) {
    const { Pool, redisLimit } = await import('spillway');
    const shared = redisLimit('tokens', {
      url,
      concurrency,
      quotas: { tokens: quota },
      perKey,
      fallbackConcurrency: 0,
    });
    const pool = new Pool({ concurrency, maxQueue: Infinity, shared });
    await shared.stats();
    return (task, estimate, key) =>
      pool.run(
        async ({ charge }) => {
          const tokens = await task();
          if (tokens !== undefined) charge({ tokens });
        },
        { cost: { tokens: estimate }, key },
      );
  },

  // Its windows are fixed by design: it makes no promise about a sliding one.
  async 'rate-limiter-flexible'(url, { quota, waits = true }) {
    const { Redis } = await import('ioredis');
    const { RateLimiterQueue, RateLimiterRedis } = await import('rate-limiter-flexible');
    const storeClient = new Redis(url, { enableOfflineQueue: false });
    await once(storeClient, 'ready');
    const limiter = new RateLimiterRedis({ storeClient, points: quota.limit, duration: quota.interval / 1000 });
    // The limiter only refuses. The queue is its manual's way to wait.
    const queue = new RateLimiterQueue(limiter);
    return async (task, estimate) => {
      await (waits ? queue.removeTokens(estimate, 'tokens') : limiter.consume('tokens', estimate));
      const tokens = await task();
      if (tokens !== undefined) await limiter.reward('tokens', estimate - tokens);
    };
  },
};
