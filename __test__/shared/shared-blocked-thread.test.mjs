// A thread gets permits for several tasks, and blocks in one of them.
import assert from 'node:assert/strict';
import { assertWaits, hourly, onBothKinds } from '../support/both-kinds.mjs';
import { called } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { hold, range } from '../support/pools.mjs';

onBothKinds('a thread that blocks in a task', (test) => {
  for (const [what, limits, tasks] of [
    ['of its first task', { concurrency: 10 }, {}],
    ['of a later task, and none of those that have ended', { concurrency: 10 }, { before: 2 }],
    ['of its last task, and none of those that have ended', { concurrency: 10 }, { before: 3 }],
    ['of one task in all its pools', { concurrency: 10 }, { pools: 3, count: 2 }],
    ["of one task, of a key's slots", { perKey: { concurrency: 10 } }, { options: { key: 'k' } }],
    ['of one task, of a quota', { quotas: { tokens: hourly(50) } }, { options: { cost: { tokens: 5 } } }],
  ]) {
    test(`keeps only the permit ${what}`, limits, async ({ joinBesideThreads, startThread }) => {
      const { pools = 1, count = 4, before = 0, options } = tasks;
      const member = await joinBesideThreads();
      const flags = new Int32Array(new SharedArrayBuffer(8));
      const calls = startThread().ask('blockInTask', flags, { pools, count, before, options });
      await until(() => Atomics.load(flags, 0) === 1);

      const others = range(10).map(() => hold(member.pool, options));
      await Promise.all(others.slice(0, 9).map(called));
      await assertWaits(member, others[9]);

      Atomics.store(flags, 1, 1);
      Atomics.notify(flags, 1);
      if (limits.quotas) await member.limit.update({ quotas: { tokens: hourly(100) } });
      else others.slice(0, 9).forEach((task) => task.finish());
      assert.equal(await calls, pools * count);
      await called(others[9]);
    });
  }
});
