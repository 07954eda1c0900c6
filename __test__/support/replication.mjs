// What a cluster and a set of Sentinels have in common.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { startRedis } from './redis.mjs';

/** Like `until`, but it pauses between tries: servers take seconds to agree, and need the processor for it. */
export async function eventually(condition) {
  const giveUp = AbortSignal.timeout(60_000);
  for (;;) {
    const value = await condition();
    if (value) return value;
    if (giveUp.aborted) throw new Error(`Never true: ${condition}`);
    await sleep(20);
  }
}

export const isPrimary = async (server) => (await server.command('ROLE'))[0] === 'master';
export const isInSync = async (replica) => (await replica.command('ROLE'))[3] === 'connected';

/**
 * Resolves with what `arrange(start)` does, and a `stop` for all servers. `start(settings)` starts one, in a folder of
 * its own, which `settings` may be a function of. With `tls`, from `makeCertificate`, they talk to each other by TLS
 * and are known by their TLS ports. A server's `stop` takes it out of `running`.
 */
export async function startGroup(tls, arrange) {
  const folder = await mkdtemp(join(tmpdir(), 'spillway-'));
  const running = new Set();
  async function start(settings) {
    const dir = await mkdtemp(join(folder, 'server-'));
    const server = await startRedis({
      dir,
      ...(tls && { tls, 'tls-ca-cert-file': tls.caFile, 'tls-replication': 'yes' }),
      ...(typeof settings === 'function' ? await settings(dir) : settings),
    });
    const member = {
      ...server,
      ...(tls && { url: `rediss://127.0.0.1:${server.tlsPort}` }),
      knownPort: server.tlsPort ?? server.port,
      stop: () => (running.delete(member), server.stop()),
    };
    running.add(member);
    return member;
  }
  async function stop() {
    await Promise.all([...running].map((server) => server.stop()));
    await rm(folder, { recursive: true, force: true });
  }
  try {
    return { ...(await arrange(start, running)), stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
