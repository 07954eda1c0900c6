// One test's Redis, and the members of a limit on it.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { redisLimit } from 'spillway';
import { until } from './http.mjs';
import { makePool } from './pools.mjs';
import { startProxy } from './proxy.mjs';
import { needsRedis, startRedis } from './redis.mjs';

const MEMBER = new URL('redis-member.mjs', import.meta.url);

/** For tests that wait for a lease to run out. A busy machine still renews it in time. */
export const SHORT_LEASE = 1500;

/** Each test has its own server, and mostly waits. The timeout is a backstop against a hang. */
export const redisSuite = { ...needsRedis, concurrency: 4, timeout: 120_000 };

export const called = (task) => until(() => task.calls > 0);
export const ended = (task) => until(() => task.status !== 'pending');

/** `ask(action, ...args)` runs one of the actions in redis-member.mjs. */
function asker(member, send) {
  const answers = [];
  member.on('message', ({ id, value }) => answers[id](value));
  return (action, ...args) => new Promise((resolve) => send({ id: answers.push(resolve) - 1, action, args }));
}

/** `defaults` are the options of every member. All is stopped when the test `t` ends, the server last. */
export const startFleet = async (t, defaults, serverSettings) => fleetOn(t, await startRedis(serverSettings), defaults);

/** The same on servers that are running, such as a cluster. */
export function fleetOn(t, redis, defaults) {
  const stops = [redis.stop];
  t.after(async () => {
    for (const stop of stops.reverse()) await stop();
  });
  const optionsWith = (options) => ({
    url: redis.url,
    ...(redis.sentinel && { sentinel: redis.sentinel }),
    concurrency: 1,
    fallbackConcurrency: 0,
    ...defaults,
    ...options,
  });
  const argvWith = (options) => [JSON.stringify(['db', optionsWith(options)])];
  const key = (part) => `spillway:{db}:${part}`;

  async function serverTime() {
    const [seconds, micros] = await redis.command('TIME');
    return seconds * 1000 + micros / 1000;
  }

  /** A handle in this process, with a pool on it. `events` names what it has emitted, and `errors` says why. */
  function join({ name = 'db', ...options } = {}) {
    const limit = redisLimit(name, optionsWith(options));
    stops.push(() => limit.close());
    const [events, errors] = [[], []];
    limit.on('available', () => events.push('available'));
    limit.on('unavailable', (error) => {
      events.push('unavailable');
      errors.push(error);
    });
    const becomes = (event) => until(() => events.at(-1) === event);
    return { limit, pool: makePool({ concurrency: 100, shared: limit }), events, errors, becomes };
  }

  return {
    redis,
    key,
    join,
    optionsWith,
    serverTime,
    keys: async () => (await redis.command('KEYS', '*')).sort(),
    /** The same as `join`, through a proxy of its own, and connected. */
    async joinByProxy(options) {
      const proxy = await startProxy(redis.port);
      stops.push(proxy.stop);
      const member = join({ url: proxy.url, ...options });
      await member.limit.stats();
      return { ...member, proxy };
    },
    startProcess(options) {
      const child = fork(MEMBER, argvWith(options), { execArgv: [], stdio: ['pipe', 'ignore', 'inherit', 'ipc'] });
      const exited = once(child, 'exit');
      const kill = () => (child.kill('SIGKILL'), exited);
      stops.push(kill);
      return { child, exited, kill, ask: asker(child, (message) => child.send(message)) };
    },
    startThread(options) {
      const worker = new Worker(MEMBER, { argv: argvWith(options) });
      stops.push(() => worker.terminate());
      return { worker, ask: asker(worker, (message) => worker.postMessage(message)) };
    },
    /** Resolves once every member has renewed its lease `ms` beyond the latest one that Redis has now. */
    async untilRenewed(ms) {
      const leaseEnd = async (rank) =>
        Number((await redis.command('ZRANGE', key('leases'), rank, rank, 'WITHSCORES'))[1]);
      const latest = await leaseEnd(-1);
      await until(async () => (await leaseEnd(0)) > latest + ms);
    },
    /** Resolves once this many members are in line. Unlike `stats`, it makes no member call Redis. */
    untilInLine: (count) => until(async () => (await redis.command('ZCARD', key('turns'))) === count),
    async scriptCalls() {
      return Number(/cmdstat_evalsha:calls=(\d+)/.exec(await redis.command('INFO', 'commandstats'))?.[1] ?? 0);
    },
  };
}
