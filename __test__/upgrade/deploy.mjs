// One test's Redis, and processes of a release and of this build on one limit.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { root } from '../../scripts/commands.mjs';
import { until } from '../support/http.mjs';
import { startRedis } from '../support/redis.mjs';
import { FIRST, folderOf } from './release.mjs';

const MEMBER = new URL('member.mjs', import.meta.url);
const HOUR = 3_600_000;

/** The timeout is a backstop against a hang. */
export const suite = { concurrency: 2, timeout: 180_000 };
/** No start leaves this window during a test. */
export const perHour = (limit) => ({ limit, interval: HOUR });

/**
 * `defaults` are every member's options, and old members run `release`. No lease is renewed during a test, so a waiter
 * starts only if it is woken.
 */
export async function startDeploy(t, defaults, release = FIRST) {
  const redis = await startRedis();
  const stops = [redis.stop];
  t.after(async () => {
    for (const stop of stops.reverse()) await stop();
  });

  /** Returns a function that runs one of the actions in member.mjs. Its `signal` signals the process. */
  function start(folder, own) {
    const options = { url: redis.url, concurrency: 100, fallbackConcurrency: 0, lease: HOUR, ...defaults, ...own };
    const child = fork(MEMBER, [JSON.stringify([folder, options])], { execArgv: [] });
    const exited = once(child, 'exit');
    stops.push(() => (child.kill('SIGKILL'), exited));
    const asked = [];
    child.on('message', ({ id, value, error }) =>
      error ? asked[id].reject(new Error(error)) : asked[id].resolve(value),
    );
    child.on('exit', () => asked.forEach(({ reject }) => reject(new Error('The member has exited'))));
    const ask = (action, ...args) =>
      new Promise((resolve, reject) => child.send({ id: asked.push({ resolve, reject }) - 1, action, args }));
    return Object.assign(ask, { signal: (name) => child.kill(name) });
  }

  const read = (command, part, ...args) => redis.command(command, `spillway:{db}:${part}`, ...args);
  return {
    startOld: (options) => start(folderOf(release), options),
    startNew: (options) => start(root, options),
    redis,
    read,
    version: () => read('HGET', 'state', 'version'),
  };
}

/** Waits for that many of the member's tasks to start, and checks that Redis lets no more of them. */
export async function assertStarted(member, count) {
  await until(async () => (await member('started')) >= count);
  assert.equal(await member('started'), count);
}

/** Checks that exactly `count` more tasks with these `options` start. One is left waiting. */
export async function assertRoomFor(member, count, options) {
  const before = await member('started');
  await member('submit', count + 1, options);
  await assertStarted(member, before + count);
}
