// Proof that a contender did the job it was measured on. The asynchronous checks run after the measurement.
import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';

/** A task that stays running until `open` is called. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return { task: () => opened, open };
}

/** The results were 1 to `count`: each task ran once, and its value came back. */
export function checkSum(sum, count) {
  assert.equal(sum, (count * (count + 1)) / 2, 'results were lost or repeated');
}

/** `runAll(items, task)` must fill `limit` slots and no more. Each task lasts as long as `hold()`. */
export async function checkLimit(limit, runAll, hold = nextTurn) {
  let running = 0;
  let peak = 0;
  await runAll(new Array(limit * 5).fill(0), async () => {
    peak = Math.max(peak, ++running);
    await hold();
    running--;
  });
  assert.equal(peak, limit, 'the limit was not kept');
}

/** Never call this before timing: a live AsyncLocalStorage slows every promise in the process. */
export async function checkLimiter(contender, run, limit) {
  await checkLimit(limit, (items, task) => Promise.all(items.map(() => run(task))));
  if (!contender.keepsContext) return;
  const storage = new AsyncLocalStorage();
  const ids = Array.from({ length: limit * 5 }, (_, id) => id);
  const seen = await Promise.all(ids.map((id) => storage.run(id, () => run(async () => storage.getStore()))));
  assert.deepEqual(seen, ids, 'async context was lost');
}

/** For a limiter whose timeout is 1 ms. */
export async function checkTimeout({ run, isTimeout }) {
  const stuck = gate();
  const giveUp = setTimeout(stuck.open, 1000);
  await assert.rejects(run(stuck.task), isTimeout, 'the timeout did not fire');
  clearTimeout(giveUp);
  stuck.open();
}

export async function checkRate(limiterWithRate) {
  const tight = { limit: 3, interval: 500 };
  const run = limiterWithRate(tight);
  let started = 0;
  for (let i = 0; i <= tight.limit; i++) run(async () => started++);
  await sleep(tight.interval / 5);
  assert.equal(started, tight.limit, 'the rate was not kept');
}

/** For a limiter of one slot: a key that comes last must not wait for the backlog of another. */
export async function checkTurns(run) {
  const keys = [...new Array(20).fill('flood'), 'quiet'];
  const started = [];
  await Promise.all(keys.map((key) => run(() => sleep(2, started.push(key)), key)));
  assert.ok(started.indexOf('quiet') < keys.length / 2, 'keys did not take turns');
}
