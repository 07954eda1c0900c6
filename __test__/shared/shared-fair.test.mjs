// Fair shares between the keys of a shared limit.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { caughtUp, hourly, onBothKinds, poolOn, running } from '../support/both-kinds.mjs';
import { called } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { hold, range } from '../support/pools.mjs';
import { freshLimit } from '../support/shared.mjs';

/** Sends tasks that add their key to `order` when they start. Those that never start are cancelled after the test. */
function recorder(t) {
  const order = [];
  const controller = new AbortController();
  t.after(() => controller.abort());
  return {
    send(pool, count, options) {
      for (let sent = 0; sent < count; sent++)
        pool.run(() => order.push(options.key), { ...options, signal: controller.signal }).catch(() => {});
    },
    async first(count) {
      await until(() => order.length >= count);
      return order.slice(0, count);
    },
  };
}

const countOf = (key, order) => order.filter((other) => other === key).length;

onBothKinds('a fair shared limit', (test) => {
  const limitsFor = (key) => (key === 'paid' ? { share: 3 } : undefined);
  const quota = { quotas: { tokens: hourly(2000) }, perKey: { fair: true, limitsFor } };

  // A tenth of the quota opens at once, and the tests look at no more than that.
  for (const [where, key, isApart, costly] of [
    ['in a pool of its own', 'cheap', true, 8],
    ['behind the other in one of those pools', 'cheap', false, 8],
    ['with a share of 3', 'paid', true, 4],
  ]) {
    test(`divides a quota between a costly key in five pools and a cheap one ${where}`, quota, async ({ a, b }, t) => {
      const { send, first } = recorder(t);
      const holder = await running(a.pool, { cost: { tokens: 2000 } });
      const pools = range(5).map(() => poolOn(a.limit));
      for (const pool of pools) send(pool, 20, { key: 'costly', cost: { tokens: 10 } });
      send(isApart ? b.pool : pools[0], 60, { key, cost: { tokens: 5 } });
      await caughtUp(a, b);
      holder.context.charge({ tokens: 0 });
      const count = countOf('costly', await first(32 - costly));
      assert.ok(count >= costly - 2 && count <= costly + 4, `${count} costly tasks started`);
    });
  }

  test('gives free slots to each key alike', { concurrency: 6, perKey: { fair: true } }, async ({ a, b }) => {
    const holder = await running(a.pool, { weight: 6 });
    const many = range(5).flatMap(() => {
      const pool = poolOn(a.limit);
      return range(3).map(() => hold(pool, { key: 'many' }));
    });
    const one = range(6).map(() => hold(b.pool, { key: 'one' }));
    await caughtUp(a, b);
    holder.finish();
    const started = (tasks) => tasks.filter((task) => task.calls > 0).length;
    await until(() => started([...many, ...one]) === 6);
    assert.deepEqual([started(many), started(one)], [3, 3]);
  });

  test('serves a higher priority first', { concurrency: 1, perKey: { fair: true } }, async ({ a, b }, t) => {
    const { send, first } = recorder(t);
    const holder = await running(a.pool, { key: 'urgent' });
    send(b.pool, 3, { key: 'bulk' });
    send(a.pool, 5, { key: 'urgent', priority: 1 });
    await caughtUp(a, b);
    holder.finish();
    assert.equal(countOf('urgent', await first(5)), 5);
  });

  const oneSlot = { concurrency: 1, perKey: { fair: true } };
  test('lets no key go twice before one that has waited as long', oneSlot, async ({ a, b }, t) => {
    const { send, first } = recorder(t);
    const holder = await running(a.pool);
    send(a.pool, 10, { key: 'flood' });
    const slow = hold(a.pool, { key: 'slow' });
    send(a.pool, 1, { key: 'quiet' });
    await caughtUp(a, b);
    holder.finish();
    await called(slow);
    for (let round = 0; round < 20; round++) await caughtUp(a, b);
    slow.finish();
    assert.deepEqual((await first(2)).sort(), ['flood', 'quiet']);
  });

  for (const fair of [true, false]) {
    const title = `reorders the tasks that wait when another member sets fair to ${fair}`;
    test(title, { concurrency: 1, perKey: { fair: !fair } }, async ({ a, b }, t) => {
      const { send, first } = recorder(t);
      const pool = poolOn(a.limit, { concurrency: 2 });
      const holder = await running(pool);
      send(pool, 10, { key: 'flood' });
      send(pool, 1, {});
      send(pool, 1, { key: 'quiet' });
      await caughtUp(a, b);
      await b.limit.update({ perKey: { fair } });
      await caughtUp(a, b);
      holder.finish();
      const order = await first(12);
      assert.equal(countOf('flood', order), 10);
      assert.ok(fair ? order.indexOf('quiet') <= 2 : order.indexOf('quiet') === 11, order.join());
    });
  }
});

test('`fair` and `share` of a shared limit are checked', async (t) => {
  assert.throws(() => freshLimit(t, { perKey: { fair: 1 } }), /`perKey.fair`/);
  assert.throws(() => freshLimit(t, { perKey: { share: 0 } }), /`perKey.share` to be a finite number above 0/);
  const limit = freshLimit(t, { perKey: { fair: true, limitsFor: () => ({ share: -1 }) } });
  await assert.rejects(limit.update({ perKey: { share: Infinity } }), /`perKey.share`/);
  await assert.rejects(poolOn(limit).run(assert.fail, { key: 'k' }), /`perKey.limitsFor\(\).share`/);
});
