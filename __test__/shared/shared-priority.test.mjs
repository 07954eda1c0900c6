// What a shared limit frees goes to the highest priority that waits, on any member.
import assert from 'node:assert/strict';
import { assertWaits, caughtUp, hourly, onBothKinds, running, runs, waiting } from '../support/both-kinds.mjs';
import { called } from '../support/fleet.mjs';
import { range } from '../support/pools.mjs';

const key = 'tenant';
const plenty = { quotas: { tokens: hourly(1e6) } };

const SLOTS = {
  'a plain limit': { concurrency: 1 },
  'a limit with a quota': { concurrency: 1, ...plenty },
  'a limit with keys': { concurrency: 1, perKey: { concurrency: 5 } },
  'a key': { perKey: { concurrency: 1 } },
};

for (const [scope, options] of Object.entries(SLOTS)) {
  onBothKinds(`priority for the slot of ${scope}`, (define) => {
    /** Member `a` holds the slot. `free` gives it back, and resolves with the order in which the waiters ran. */
    const test = (title, body) =>
      define(title, options, async ({ a, b, join }) => {
        const c = await join();
        const holder = await running(a.pool, { key });
        const [order, results] = [[], []];
        async function submit(member, name, priority) {
          results.push(member.pool.run(() => order.push(name), { key, priority }));
          await caughtUp(member);
        }
        async function free() {
          // A holder may pass its slot to its own task until it has heard of the others.
          await caughtUp(a, b, c);
          holder.finish();
          await Promise.all(results);
          return order;
        }
        await body({ a, b, c, submit, free });
      });

    test("the highest goes first, though it came last and the holder's own task waits", async (fleet) => {
      const { a, b, c, submit, free } = fleet;
      await submit(a, 'low', -1);
      await submit(b, 'middle', 0);
      await submit(c, 'high', 0.5);
      assert.deepEqual(await free(), ['high', 'middle', 'low']);
    });

    test('a member that already waits moves up when an urgent task arrives', async ({ b, c, submit, free }) => {
      await submit(b, 'middle', 1);
      await submit(c, 'low', 0);
      await submit(c, 'high', 2);
      assert.equal((await free())[0], 'high');
    });

    test('an urgent backlog runs before any other task', async ({ b, c, submit, free }) => {
      await submit(b, 'low', 0);
      for (const index of range(5)) await submit(c, index, 1);
      assert.deepEqual(await free(), [...range(5), 'low']);
    });

    test('a member loses its rank when its urgent task gives up', async ({ b, c, submit, free }) => {
      const controller = new AbortController();
      await submit(b, 'low', 0);
      await waiting(b, { key, priority: 2, signal: controller.signal });
      await submit(c, 'middle', 1);
      controller.abort();
      assert.deepEqual(await free(), ['middle', 'low']);
    });

    // A plain limit lets a member keep a slot for a few tasks.
    if (options === SLOTS['a plain limit']) return;

    test("a member's other tasks do not inherit the rank of its urgent one", async ({ b, c, submit, free }) => {
      await submit(b, 'high', 2);
      await submit(b, 'low', 0);
      await submit(c, 'middle', 1);
      assert.deepEqual(await free(), ['high', 'middle', 'low']);
    });

    test('equals take turns', async ({ a, b, c, submit, free }) => {
      await submit(a, 'low', 0);
      for (const name of 'bbbccc') await submit({ b, c }[name], name, 1);
      assert.match((await free()).join(''), /^(bcbcbc|cbcbcb)low$/);
    });
  });
}

for (const [scope, within] of [
  ['the limit', (limits) => limits],
  ['a key', (perKey) => ({ perKey })],
]) {
  onBothKinds(`priority for the windows of ${scope}`, (test) => {
    const quota = (limit) => within({ quotas: { tokens: hourly(limit) } });
    const rate = (limit) => within({ rate: hourly(limit) });
    const costing = (tokens) => ({ key, cost: { tokens } });

    for (const [cause, options, terms, free] of [
      ['a refund', quota(100), costing(60), ({ holder }) => holder.context.charge({ tokens: 0 })],
      ['a higher quota', quota(100), costing(60), ({ a }) => a.limit.update(quota(120))],
      ['a higher rate', rate(1), { key }, ({ a }) => a.limit.update(rate(2))],
    ]) {
      test(`what ${cause} frees goes to the highest`, options, async ({ a, b, join }) => {
        const c = await join();
        const holder = await running(a.pool, terms);
        const [own, low] = [await waiting(a, terms), await waiting(b, terms)];
        const high = await waiting(c, { ...terms, priority: 1 });
        await caughtUp(a);
        await free({ a, holder });
        await caughtUp(a, b, c);
        assert.deepEqual([own.calls, low.calls], [0, 0]);
        await called(high);
      });
    }

    test('a cheap urgent task overtakes a costly one that cannot start', quota(100), async ({ a, b }) => {
      await runs(a.pool, costing(60));
      const costly = await waiting(a, costing(60));
      await runs(b.pool, { ...costing(10), priority: 1 });
      await assertWaits(a, costly);
    });

    test('a cheap task does not overtake a costly urgent one', quota(100), async ({ a, b }) => {
      const holder = await running(a.pool, costing(60));
      const costly = await waiting(a, { ...costing(100), priority: 1 });
      const cheap = await waiting(b, costing(10));
      holder.context.charge({ tokens: 0 });
      await called(costly);
      await assertWaits(b, cheap);
    });
  });
}

onBothKinds('priority between keys', (test) => {
  test('an urgent task whose key is full delays no other key', { perKey: { concurrency: 1 } }, async ({ a, b }) => {
    await running(a.pool, { key });
    const urgent = await waiting(a, { key, priority: 9 });
    await runs(b.pool, { key: 'other' });
    await assertWaits(a, urgent);
  });
});
