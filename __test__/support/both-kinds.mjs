// Runs the same tests on a process limit and on a limit in Redis.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { describe, test } from 'node:test';
import { Worker } from 'node:worker_threads';
import { called, redisSuite, startFleet } from './fleet.mjs';
import { hold, makePool } from './pools.mjs';
import { freshLimit } from './shared.mjs';
import { settle } from './turns.mjs';

export const HOUR = 3_600_000;
export const hourly = (limit) => ({ limit, interval: HOUR });

/** `poolOn(limit, options)` has more slots than any test uses, unless `options` say otherwise. */
export const poolOn = (shared, options) => makePool({ concurrency: 100, shared, ...options });

function inProcess(t, options) {
  const name = randomUUID();
  function startThread() {
    const worker = new Worker(new URL('redis-member.mjs', import.meta.url), {
      argv: [JSON.stringify([name, options])],
    });
    t.after(() => worker.terminate());
    const answers = [];
    worker.on('message', ({ id, value }) => answers[id](value));
    const ask = (action, ...args) =>
      new Promise((resolve) => worker.postMessage({ id: answers.push(resolve) - 1, action, args }));
    return { worker, ask };
  }
  function join(changes) {
    const limit = freshLimit(t, { ...options, ...changes }, name);
    return { limit, pool: poolOn(limit) };
  }
  return { join, joinBesideThreads: join, startThread, startPeer: startThread };
}

async function inRedis(t, options) {
  const { joinByProxy, join, startThread, startProcess } = await startFleet(t, options);
  return { join: joinByProxy, joinBesideThreads: join, startThread, startPeer: startProcess };
}

/**
 * `define` gets a `test(title, options, body)`. The body gets a limit with those options, and two members, `a` and `b`,
 * which in Redis stand for two processes. `startPeer` starts a real thread or process, whichever the limit is for.
 */
export function onBothKinds(subject, define) {
  for (const [place, start, suite] of [
    ['in a process', inProcess, { concurrency: redisSuite.concurrency, timeout: redisSuite.timeout }],
    ['in Redis', inRedis, redisSuite],
  ]) {
    describe(`${subject}, ${place}`, suite, () => {
      define((title, options, body) =>
        test(title, { timeout: 30_000 }, async (t) => {
          const kind = await start(t, { concurrency: 100, ...options });
          await body({ ...kind, a: await kind.join(), b: await kind.join() }, t);
        }));
    });
  }
}

/** Each member in turn has told the limit all that it has to say, and has acted on the answer. */
export async function caughtUp(...members) {
  for (const { limit } of [...members, ...members]) {
    await limit.stats();
    await settle();
  }
}

/** `hold`, once the task runs. */
export async function running(pool, options) {
  const task = hold(pool, options);
  await called(task);
  return task;
}

/** `hold`, once the limit has had its chance to start the task, and has not. */
export async function waiting(member, options) {
  const task = hold(member.pool, options);
  await assertWaits(member, task);
  return task;
}

export async function assertWaits(member, task, calls = 0) {
  await caughtUp(member);
  assert.deepEqual({ calls: task.calls, status: task.status }, { calls, status: 'pending' });
}

/** Runs an empty task, however long it has to wait. */
export const runs = (pool, options) => pool.run(() => {}, options);

/** A task with these options cannot start now. It leaves nothing behind. */
export async function assertHeld(member, options) {
  const controller = new AbortController();
  await waiting(member, { ...options, signal: controller.signal });
  controller.abort();
  await caughtUp(member);
}

/** Exactly this much of the quota `tokens` is left. It is then used up. */
export async function assertTokensLeft(member, tokens, options) {
  await assertHeld(member, { ...options, cost: { tokens: tokens + 1 } });
  await running(member.pool, { ...options, cost: { tokens } }).then((task) => task.finish());
}
