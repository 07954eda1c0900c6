// Each connects one process, and gives a function that runs a task under its tenant's limit.
import { SLOTS_EACH, tenantNames } from './load.mjs';

/**
 * Bottleneck drops a process that is a second late, and registers it again when a script answers "UNKNOWN_CLIENT".
 * Redis 7 puts "ERR " before that word, so without this its jobs would fail whenever the machine is busy.
 */
function restoreRecovery(connection) {
  const scriptArgs = connection.__scriptArgs__.bind(connection);
  connection.__scriptArgs__ = (name, id, args, callback) =>
    scriptArgs(name, id, args, (error, reply) => {
      if (error) error.message = error.message.replace(/^ERR /, '');
      callback(error, reply);
    });
}

export const contenders = {
  async spillway(url, callers) {
    const { Pool, redisLimit } = await import('spillway');
    // A Group has no limit over all of its keys, so this one is too wide to hold anything back.
    const concurrency = callers;
    const perKey = { concurrency: SLOTS_EACH };
    const shared = redisLimit('tenants', { url, concurrency, perKey, fallbackConcurrency: 0 });
    const pool = new Pool({ concurrency, maxQueue: Infinity, shared });
    await shared.stats();
    return (key, task) => pool.run(task, { key });
  },

  async bottleneck(url) {
    const { default: Bottleneck } = await import('bottleneck');
    const group = new Bottleneck.Group({
      id: 'tenants',
      datastore: 'ioredis',
      clientOptions: url,
      maxConcurrent: SLOTS_EACH,
    });
    restoreRecovery(group.connection);
    // A key's first use costs several calls, which a long-lived process would have behind it.
    await Promise.all(tenantNames.map((key) => group.key(key).ready()));
    // Its manual asks for an expiration on every clustered job. This one outlasts any backlog of calls.
    return (key, task) => group.key(key).schedule({ expiration: 60_000 }, task);
  },
};
