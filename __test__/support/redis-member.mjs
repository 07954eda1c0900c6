// A process or thread with one pool on a Redis limit, or without a `url` on a process limit. It does what it is asked.
import { readSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { parentPort } from 'node:worker_threads';
import { processLimit, redisLimit } from 'spillway';
import { makePool, range } from './pools.mjs';
import { gate } from './turns.mjs';

const [name, options] = JSON.parse(process.argv[2]);
const outages = [];
const shared = options.url
  ? redisLimit(name, options).on('unavailable', ({ message }) => outages.push(message))
  : processLimit(name, options);
const pool = makePool({ concurrency: 100, shared });
const now = () => Number(process.hrtime.bigint()) / 1e6;
const finish = gate();
const held = [];

const actions = {
  /** Answers once the task runs. It runs until `finish`. */
  hold(options) {
    const started = gate();
    const task = () => {
      started.open();
      return finish.promise;
    };
    held.push(pool.run(task, options).catch((error) => error.code));
    return started.promise;
  },
  /** The same for many tasks, but answers once the limit knows of them. */
  async submit(count, options) {
    for (let index = 0; index < count; index++) actions.hold(options);
    await shared.stats();
  },
  /** Runs one task for each entry, which has its options and what it then `charges`. Answers as `work` does. */
  runEach: (entries) =>
    Promise.all(
      entries.map(({ charges, ...options }) =>
        pool.run(async ({ charge }) => {
          const start = now();
          await sleep(2);
          if (charges) charge(charges);
          return { start, end: now(), ...options };
        }, options),
      ),
    ),
  cooldown: (...args) => shared.cooldown(...args),
  stats: () => shared.stats(),
  /** Answers with each held task's 'done' or error code. */
  finish() {
    finish.open('done');
    return Promise.all(held);
  },
  /** Answers with the same, for tasks that end without `finish`. */
  outcomes: () => Promise.all(held),
  /** Answers with when each task ran, on a clock that all processes share. */
  work: (count, weight = 1) =>
    Promise.all(
      range(count).map(() =>
        pool.run(
          async () => {
            const start = now();
            await sleep(2);
            return { start, end: now(), weight };
          },
          { weight },
        ),
      ),
    ),
  /** Answers, after a call to Redis, with the causes of all outages so far. */
  outages: () => Promise.allSettled([shared.stats()]).then(() => outages),
  /** Stops the event loop until a byte comes on standard input. */
  block: () => readSync(0, Buffer.alloc(1)),
  /** For a thread: sets the first number of the shared `flags`, and stops the event loop until the second is set. */
  blockThread(flags) {
    Atomics.store(flags, 0, 1);
    Atomics.wait(flags, 1, 0);
  },
  /** Sends `count` tasks through each of some new pools. The one that is called after `before` others blocks the thread. */
  async blockInTask(flags, { pools, count, before, options }) {
    let calls = 0;
    const task = () => calls++ === before && actions.blockThread(flags);
    const send = (pool) => range(count).map(() => pool.run(task, options));
    await Promise.all(range(pools).flatMap(() => send(makePool({ concurrency: 100, shared }))));
    return calls;
  },
  exit: () => process.exit(),
};

const send = (message) => (parentPort ? parentPort.postMessage(message) : process.send(message));
(parentPort ?? process).on('message', async ({ id, action, args }) =>
  send({ id, value: await actions[action](...args) }),
);
// Its test has gone.
process.on('disconnect', () => process.exit());
