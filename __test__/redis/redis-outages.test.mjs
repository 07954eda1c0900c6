import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { called, ended, redisSuite, SHORT_LEASE, startFleet } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { assertFulfilled, hold, range } from '../support/pools.mjs';
import { untilStats } from '../support/shared.mjs';

async function assertDelivers(task) {
  task.finish('result');
  await ended(task);
  assertFulfilled(task, 'result');
}

const outages = {
  refused: { begin: ({ redis }) => redis.stop(), end: ({ redis }) => redis.restart(), direct: true },
  dropped: { begin: (_, proxy) => proxy.drop(), end: (_, proxy) => proxy.restore() },
  silent: { begin: (_, proxy) => proxy.swallow(), end: (_, proxy) => proxy.restore() },
};

describe('outages', redisSuite, () => {
  for (const [kind, { begin, end, direct }] of Object.entries(outages)) {
    test(`${kind}: running work counts against the fallback, and in Redis afterwards`, async (t) => {
      const fleet = await startFleet(t, { concurrency: 1, fallbackConcurrency: 3, lease: SHORT_LEASE });
      const { limit, pool, proxy, events, errors, becomes } = direct ? fleet.join() : await fleet.joinByProxy();
      const tasks = range(5).map(() => hold(pool));
      await called(tasks[0]);
      await begin(fleet, proxy);
      await becomes('unavailable');
      assert.match(errors[0].message, /Redis at 127\.0\.0\.1:\d+ is unavailable: \S/);
      await called(tasks[2]);
      await assert.rejects(limit.stats(), /unavailable/);
      await assert.rejects(limit.update({ concurrency: 9 }), /unavailable/);
      assert.equal(tasks[3].calls, 0);
      await assertDelivers(tasks[1]);
      await called(tasks[3]);

      await end(fleet, proxy);
      await becomes('available');
      await untilStats(limit, { concurrency: 1, running: 3, queued: 1 });
      assert.equal(tasks[4].calls, 0);
      for (const index of [0, 2, 3]) await assertDelivers(tasks[index]);
      await called(tasks[4]);
      assert.deepEqual(events, ['unavailable', 'available']);
    });
  }

  test('with no fallback nothing starts, and an outage shorter than the lease aborts nothing', async (t) => {
    const fleet = await startFleet(t, { concurrency: 2 });
    const { pool, proxy, becomes } = await fleet.joinByProxy();
    const running = hold(pool);
    await called(running);
    proxy.drop();
    await becomes('unavailable');
    const waiting = hold(pool);
    await assert.rejects(pool.run(assert.fail, { maxWait: 50 }), { code: 'QUEUE_TIMEOUT' });
    assert.equal(waiting.calls, 0);
    proxy.restore();
    await called(waiting);
    await assertDelivers(running);
  });

  test('with a fallback a task outlives its lease', async (t) => {
    const fleet = await startFleet(t);
    const { pool, proxy } = await fleet.joinByProxy({ lease: SHORT_LEASE, fallbackConcurrency: 1 });
    const task = hold(pool);
    await called(task);
    proxy.drop();
    const other = fleet.join();
    await called(hold(other.pool));
    proxy.restore();
    await untilStats(other.limit, { running: 2, members: 2 });
    await assertDelivers(task);
  });

  test('a Redis that is down from the start is joined when it comes up', async (t) => {
    const fleet = await startFleet(t, { fallbackConcurrency: 1 });
    await fleet.redis.stop();
    const first = fleet.join();
    const task = hold(first.pool);
    await Promise.all([called(task), first.becomes('unavailable')]);
    assert.match(first.errors[0].message, /refused/i);

    // A second handle is told too, and has no fallback of its own.
    const second = fleet.join();
    await second.becomes('unavailable');
    await assert.rejects(second.pool.run(assert.fail, { maxWait: 0 }), { code: 'QUEUE_TIMEOUT' });

    await fleet.redis.restart();
    await Promise.all([first.becomes('available'), second.becomes('available')]);
    await untilStats(first.limit, { running: 1, members: 2 });
  });

  test('reconnection backs off', async (t) => {
    const { proxy, events } = await (await startFleet(t)).joinByProxy();
    const since = performance.now();
    proxy.drop();
    await until(() => proxy.connections > 7);
    // Six pauses that double from 25 ms, of which jitter may take half. A slow machine only makes them longer.
    assert.ok(performance.now() - since > 700);
    assert.deepEqual(events, ['unavailable']);
  });

  for (const outage of ['drop', 'swallow']) {
    test(`close resolves after a ${outage}`, async (t) => {
      const { limit, pool, proxy } = await (await startFleet(t, { lease: SHORT_LEASE })).joinByProxy();
      await pool.acquire();
      proxy[outage]();
      assert.equal(await limit.close(), undefined);
    });
  }
});

const losses = {
  'a restart': ({ redis }) => redis.restart(),
  'a flush of the keys': ({ redis }) => redis.command('FLUSHALL'),
  'a flush of the scripts': ({ redis }) => redis.command('SCRIPT', 'FLUSH'),
  'the eviction of its state': ({ redis, key }) => redis.command('DEL', key('state')),
  'the eviction of its turns': ({ redis, key }) => redis.command('DEL', key('turns')),
  'the eviction of its leases': ({ redis, key }) => redis.command('DEL', key('leases')),
};

describe('a Redis that forgets', { ...redisSuite, concurrency: 8 }, () => {
  for (const [loss, cause] of Object.entries(losses)) {
    test(`after ${loss}, running work is counted before more starts`, async (t) => {
      const fleet = await startFleet(t);
      const holder = fleet.startProcess();
      await holder.ask('hold');
      const { limit, pool } = fleet.join();
      await limit.update({ concurrency: 2 });
      const [running, waiting] = [hold(pool), hold(pool)];
      await called(running);
      await untilStats(limit, { running: 2, queued: 1 });
      await cause(fleet);
      await until(async () => (await limit.stats().catch(() => {}))?.members === 2);
      await untilStats(limit, { concurrency: 2, running: 2, queued: 1 });
      assert.equal(waiting.calls, 0);
      assert.deepEqual(await holder.ask('finish'), ['done']);
      await called(waiting);
      await assertDelivers(running);
    });
  }

  test('an update is restored even if a member that never heard of it calls first', async (t) => {
    const fleet = await startFleet(t);
    const [behind, updater] = [await fleet.joinByProxy(), await fleet.joinByProxy()];
    behind.proxy.drop();
    await updater.limit.update({ concurrency: 5 });
    updater.proxy.drop();
    await Promise.all([behind.becomes('unavailable'), updater.becomes('unavailable')]);
    await fleet.redis.command('FLUSHALL');
    for (const [member, concurrency] of [
      [behind, 1],
      [updater, 5],
    ]) {
      member.proxy.restore();
      await member.becomes('available');
      assert.equal((await behind.limit.stats()).concurrency, concurrency);
    }
  });

  test('a release that Redis refuses costs no result, and is made good', async (t) => {
    const fleet = await startFleet(t, { lease: 3_600_000 });
    const { limit, pool, errors, becomes } = fleet.join();
    const task = hold(pool);
    await called(task);
    await fleet.redis.command('ACL', 'SETUSER', 'default', '-evalsha');
    await assertDelivers(task);
    await becomes('unavailable');
    assert.match(errors[0].message, /permission/i);
    await fleet.redis.command('ACL', 'SETUSER', 'default', '+evalsha');
    await becomes('available');
    await untilStats(limit, { running: 0 });
  });
});
