// Checks for tests of how a limit reaches its servers.
import assert from 'node:assert/strict';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { called } from './fleet.mjs';
import { until } from './http.mjs';
import { hold, range } from './pools.mjs';
import { eventually } from './replication.mjs';
import { watch } from './turns.mjs';

/** Every secret in these tests has this word in it. */
export const assertNoSecret = (value) =>
  assert.doesNotMatch(inspect(value, { showHidden: true, depth: 9 }), /telltale|PRIVATE KEY/);

export async function scratchFolder(t) {
  const folder = await mkdtemp(join(tmpdir(), 'spillway-'));
  t.after(() => rm(folder, { recursive: true }));
  return folder;
}

/** Runs a task, with no outage before it. */
export async function assertWorks({ pool, errors }) {
  const task = hold(pool);
  await until(() => task.calls > 0 || errors.length > 0);
  assert.deepEqual(errors, []);
  task.finish();
}

export async function assertUnavailable({ errors, becomes }, cause) {
  await becomes('unavailable');
  assert.match(errors[0].message, cause);
  assertNoSecret(errors);
}

/** The connections of limits: the tests' own speak RESP2. */
export const connectionsTo = async (server) => (await server.command('CLIENT', 'LIST')).match(/resp=3/g)?.length ?? 0;

/**
 * Passes the one slot of 'db' back and forth between two members, which must be of different hubs. Were they to learn of
 * it only by their call each second, that would take three times as long as `until` allows.
 */
export async function assertNotified(fleet, members) {
  async function passAround() {
    let holder = hold(members[1].pool);
    await called(holder);
    for (const turn of range(60)) {
      const waiter = hold(members[turn % 2].pool);
      await fleet.untilInLine(1);
      holder.finish();
      await called(waiter);
      holder = waiter;
    }
    holder.finish();
  }
  const passing = passAround();
  const view = watch(passing);
  await until(() => view.status !== 'pending');
  await passing;
}

/**
 * Keeps three processes busy until `stop`. Every task must end well. `nextRounds` resolves once each process has done a
 * whole round more, and `peak(since)` gives the most tasks that ran at once, of those that began after that `now()`.
 */
export function startLoad(fleet, options) {
  const TASKS = 10;
  const runs = [];
  const rounds = [0, 0, 0];
  let busy = true;
  const loops = rounds.map(async (_, index) => {
    const { ask, exited } = fleet.startProcess(options);
    const died = exited.then(() => []);
    for (; busy; rounds[index]++) {
      const done = await Promise.race([ask('work', TASKS), died]);
      assert.equal(done.length, TASKS);
      runs.push(...done);
    }
  });
  const ended = Promise.all(loops);
  const view = watch(ended);
  return {
    now: () => Number(process.hrtime.bigint()) / 1e6,
    async nextRounds() {
      const before = [...rounds];
      await eventually(() => view.status === 'rejected' || rounds.every((count, index) => count > before[index] + 1));
      if (view.status === 'rejected') await ended;
    },
    stop: () => ((busy = false), ended),
    peak(since = 0) {
      const steps = runs
        .filter(({ start }) => start >= since)
        .flatMap(({ start, end }) => [
          [start, 1],
          [end, -1],
        ]);
      let running = 0;
      return steps.sort(([a], [b]) => a - b).reduce((peak, [, step]) => Math.max(peak, (running += step)), 0);
    },
  };
}
