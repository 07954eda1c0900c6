// A real primary, its replica and their Sentinels, on free loopback ports.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { eventually, isInSync, startGroup } from './replication.mjs';

const NAME = 'main';

/**
 * A primary that is silent for `downAfter` is failed over. `password` is the servers', and `sentinelPassword` the
 * Sentinels'. The result's `url` and `sentinel` are the options for `redisLimit`.
 */
export function startSentinel({ count = 3, downAfter = 1000, tls, password, sentinelPassword } = {}) {
  return startGroup(tls, async (start, running) => {
    const settings = {
      'repl-diskless-sync-delay': 0,
      ...(password && { requirepass: password, masterauth: password }),
    };
    const first = await start(settings);
    const servers = [first, await start({ ...settings, replicaof: ['127.0.0.1', first.knownPort] })];
    await eventually(() => isInSync(servers[1]));

    const lines = [
      `monitor ${NAME} 127.0.0.1 ${first.knownPort} ${Math.floor(count / 2) + 1}`,
      `down-after-milliseconds ${NAME} ${downAfter}`,
      // After a split vote, the next comes in twice this time.
      `failover-timeout ${NAME} 3000`,
      ...(password ? [`auth-pass ${NAME} ${password}`] : []),
    ];
    async function configure(folder) {
      const sentinelFile = join(folder, 'sentinel.conf');
      await writeFile(sentinelFile, lines.map((line) => `sentinel ${line}\n`).join(''));
      return { sentinelFile, ...(sentinelPassword && { requirepass: sentinelPassword }) };
    }
    const sentinels = [];
    while (sentinels.length < count) sentinels.push(await start(configure));
    for (const sentinel of sentinels) await eventually(() => isReady(sentinel, count));

    const live = () => sentinels.filter((sentinel) => running.has(sentinel));
    async function primary(witness = live()[0]) {
      const [, port] = await witness.command('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', NAME);
      return servers.find(({ knownPort }) => knownPort === Number(port));
    }
    async function replacePrimary(cause) {
      const old = await primary();
      await cause(old);
      for (const sentinel of live()) await eventually(async () => (await primary(sentinel)) !== old);
    }
    return {
      servers,
      sentinels,
      url: sentinels.map(({ url }) => (password ? url.replace('//', `//:${password}@`) : url)),
      sentinel: { name: NAME, ...(sentinelPassword && { password: sentinelPassword }) },
      primary,
      /** On the primary. */
      command: async (...args) => (await primary()).command(...args),
      /** Kills the primary, and resolves once every Sentinel names its replica. */
      failOver: () => replacePrimary((old) => old.stop()),
      /** The same, but the old primary stays up. It takes writes for some seconds more. */
      handOver: () => replacePrimary(() => live()[0].command('SENTINEL', 'FAILOVER', NAME)),
    };
  });
}

async function isReady(sentinel, count) {
  const [replica] = await sentinel.command('SENTINEL', 'REPLICAS', NAME);
  const others = await sentinel.command('SENTINEL', 'SENTINELS', NAME);
  return replica?.[replica.indexOf('master-link-status') + 1] === 'ok' && others.length === count - 1;
}
