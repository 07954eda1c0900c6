// Each gives `limit(name)`, which makes a limit and returns its `run`, and the `leave` that a program needs to end.
export const contenders = {
  async spillway(url) {
    const { Pool, redisLimit } = await import('spillway');
    return {
      limit(name) {
        const shared = redisLimit(name, { url, concurrency: 2, fallbackConcurrency: 0 });
        const pool = new Pool({ concurrency: 2, maxQueue: Infinity, shared });
        return (task) => pool.run(task);
      },
      // An idle limit does not keep a process alive.
      leave() {},
    };
  },

  async bottleneck(url) {
    const { default: Bottleneck } = await import('bottleneck');
    const connection = new Bottleneck.IORedisConnection({ clientOptions: url });
    return {
      limit(id) {
        const limiter = new Bottleneck({ id, connection, maxConcurrent: 2 });
        return (task) => limiter.schedule({ expiration: 10_000 }, task);
      },
      leave: () => connection.disconnect(),
    };
  },
};
