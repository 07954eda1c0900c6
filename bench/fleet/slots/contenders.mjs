// `join` connects one process to the limit and gives a function that runs a task under it.
// Where there are priorities, a task with a `priority` of 1 is more urgent than one with none.
import { SCRIPTS } from '../counters.mjs';

export const contenders = {
  spillway: {
    async join(url, concurrency) {
      const { Pool, redisLimit } = await import('spillway');
      const shared = redisLimit('fleet', { url, concurrency, fallbackConcurrency: 0 });
      const pool = new Pool({ concurrency, maxQueue: Infinity, shared });
      await shared.stats();
      return (task, priority = 0) => pool.run(task, { priority });
    },
  },

  bottleneck: {
    async join(url, maxConcurrent) {
      const { default: Bottleneck } = await import('bottleneck');
      const limiter = new Bottleneck({ id: 'fleet', datastore: 'ioredis', clientOptions: url, maxConcurrent });
      await limiter.ready();
      // Its manual asks for an expiration on every clustered job: nothing else frees a dead process's slots.
      return (task, priority = 0) => limiter.schedule({ expiration: 10_000, priority: 5 - priority }, task);
    },
  },

  'redis-semaphore': {
    sends: [...SCRIPTS, 'zrem'],
    async join(url, slots) {
      const [{ Redis }, { Semaphore }] = await Promise.all([import('ioredis'), import('redis-semaphore')]);
      const redis = new Redis(url);
      await redis.ping();
      return async (task) => {
        const semaphore = new Semaphore(redis, 'fleet', slots);
        await semaphore.acquire();
        try {
          await task();
        } finally {
          await semaphore.release();
        }
      };
    },
  },
};
