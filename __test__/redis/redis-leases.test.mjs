import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { called, ended, redisSuite, SHORT_LEASE, startFleet } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { assertPoolError, assertRejected, hold, range } from '../support/pools.mjs';
import { untilStats } from '../support/shared.mjs';
import { nextTurn } from '../support/turns.mjs';

const WEEK = 7 * 24 * 3_600_000;
const withSignals = { skip: process.platform === 'win32' && 'Windows has no SIGSTOP' };

describe('leases', redisSuite, () => {
  test("a killed holder's slot comes back when its lease ends", async (t) => {
    const fleet = await startFleet(t);
    const holder = fleet.startProcess({ lease: SHORT_LEASE });
    await holder.ask('hold');
    const [id] = await fleet.redis.command('ZRANGE', fleet.key('leases'), 0, 0);
    const { limit, pool } = fleet.join();
    const task = hold(pool);
    await fleet.untilInLine(1);
    await holder.kill();
    await until(async () => (await fleet.redis.command('PUBSUB', 'CHANNELS')).length === 1);
    const leaseEnd = Number(await fleet.redis.command('ZSCORE', fleet.key('leases'), id));
    assert.ok(leaseEnd <= (await fleet.serverTime()) + SHORT_LEASE);
    await called(task);
    assert.ok((await fleet.serverTime()) >= leaseEnd);
    await untilStats(limit, { running: 1, members: 1 });
    assert.equal(await fleet.redis.command('ZSCORE', fleet.key('leases'), id), null);
  });

  test('a killed waiter is passed over', async (t) => {
    const fleet = await startFleet(t, { lease: 3_600_000 });
    const permit = await fleet.join().pool.acquire();
    const dead = fleet.startProcess();
    dead.ask('hold');
    await fleet.untilInLine(1);
    const task = hold((await fleet.joinByProxy()).pool);
    await fleet.untilInLine(2);
    await dead.kill();
    await until(async () => (await fleet.redis.command('PUBSUB', 'CHANNELS')).length === 2);
    permit.release();
    await called(task);
  });

  test('a holder whose event loop is blocked past the lease keeps its slot', async (t) => {
    const fleet = await startFleet(t);
    const holder = fleet.startProcess({ lease: SHORT_LEASE });
    await holder.ask('hold');
    const [id] = await fleet.redis.command('ZRANGE', fleet.key('leases'), 0, 0);
    const unblocked = holder.ask('block');
    const task = hold(fleet.join().pool);
    const leaseEnd = async () => Number(await fleet.redis.command('ZSCORE', fleet.key('leases'), id));
    const first = await leaseEnd();
    await until(async () => (await leaseEnd()) > first + 1.5 * SHORT_LEASE);
    assert.equal(task.calls, 0);
    holder.child.stdin.write('.');
    await unblocked;
    assert.deepEqual(await holder.ask('finish'), ['done']);
    await called(task);
  });

  for (const fallbackConcurrency of [0, 1]) {
    test(
      `a process frozen past its lease hears LEASE_LOST, with a fallback of ${fallbackConcurrency}`,
      withSignals,
      async (t) => {
        const fleet = await startFleet(t);
        const frozen = fleet.startProcess({ lease: SHORT_LEASE, fallbackConcurrency });
        await frozen.ask('hold');
        frozen.child.kill('SIGSTOP');
        const { limit, pool } = fleet.join();
        await called(hold(pool));
        frozen.child.kill('SIGCONT');
        assert.deepEqual(await frozen.ask('outcomes'), ['LEASE_LOST']);
        await frozen.ask('finish');
        await untilStats(limit, { running: 1, members: 2 });
      },
    );
  }

  test('a holder that is cut off hears LEASE_LOST, and works again afterwards', async (t) => {
    const fleet = await startFleet(t, { concurrency: 2 });
    const { pool, proxy, becomes } = await fleet.joinByProxy({ lease: SHORT_LEASE });
    const task = hold(pool);
    const permit = await pool.acquire();
    await called(task);
    proxy.swallow();
    await fleet.join().pool.run(() => {}, { weight: 2 });
    await ended(task);
    assertPoolError(task, 'LEASE_LOST', { started: true, statusCode: 503 });
    assert.equal(task.context.signal.reason, task.reason);
    assert.equal(permit.signal.reason.code, 'LEASE_LOST');
    task.finish();
    permit.release();
    proxy.restore();
    await becomes('available');
    assert.equal(await pool.run(() => 'again', { weight: 2 }), 'again');
  });

  test('a grant that arrives after its waiter was aborted goes back', async (t) => {
    const fleet = await startFleet(t);
    const other = fleet.join();
    const permit = await other.pool.acquire();
    const { limit, pool, proxy } = await fleet.joinByProxy();
    const controller = new AbortController();
    const task = hold(pool, { signal: controller.signal });
    await fleet.untilInLine(1);
    proxy.hold('requests');
    proxy.hold('replies');
    const asked = limit.stats();
    permit.release();
    await other.pool.idle();
    proxy.restore();
    proxy.hold('replies');
    await untilStats(other.limit, { running: 1, queued: 0 });
    controller.abort('gone');
    await ended(task);
    proxy.restore();
    await asked;
    await untilStats(other.limit, { running: 0, members: 2 });
    assertRejected(task, 'gone');
    assert.equal(task.calls, 0);
  });

  test('a release that crosses a renewal frees its slot, and costs no other task its lease', async (t) => {
    const fleet = await startFleet(t, { concurrency: 2 });
    const { limit, pool, proxy, events } = await fleet.joinByProxy();
    const [kept, released] = await Promise.all([pool.acquire(), pool.acquire()]);
    await limit.stats();
    proxy.hold('replies');
    await fleet.untilRenewed(0);
    released.release();
    await nextTurn();
    proxy.restore();
    await untilStats(fleet.join().limit, { running: 1 });
    await fleet.untilRenewed(0);
    assert.equal(kept.signal.aborted, false);
    assert.deepEqual(events, []);
  });

  test('constant releases over several leases give no LEASE_LOST', async (t) => {
    const fleet = await startFleet(t, { concurrency: 3, lease: SHORT_LEASE });
    const members = await Promise.all(range(2).map(() => fleet.joinByProxy()));
    const kept = await members[0].pool.acquire();
    let busy = true;
    const callers = range(6).map(async (index) => {
      while (busy) await members[index % 2].pool.run(nextTurn);
    });
    await Promise.all([...callers, fleet.untilRenewed(1.5 * SHORT_LEASE).finally(() => (busy = false))]);
    assert.equal(kept.signal.aborted, false);
    await untilStats(members[0].limit, { running: 1, queued: 0 });
  });
});

describe('expiry', redisSuite, () => {
  test('every key goes after the last member has died', async (t) => {
    const fleet = await startFleet(t, { lease: SHORT_LEASE, rate: { limit: 5, interval: 500 } });
    const member = fleet.startProcess();
    await member.ask('hold');
    member.ask('hold');
    const all = ['leases', 'state', 'turns', 'waits'].map(fleet.key);
    const seen = new Set();
    await until(async () => {
      for (const key of await fleet.keys()) seen.add(key);
      return all.every((key) => seen.has(key));
    });
    await member.kill();
    await until(async () => (await fleet.keys()).length === 0);
  });

  test('a limit that was updated keeps its state for a week, and nothing else', async (t) => {
    const fleet = await startFleet(t, { lease: SHORT_LEASE });
    const { limit } = fleet.join();
    await limit.update({ concurrency: 2 });
    await limit.close();
    assert.deepEqual(await fleet.keys(), [fleet.key('state')]);
    const left = await fleet.redis.command('PTTL', fleet.key('state'));
    assert.ok(Math.abs(left - WEEK) < 60_000, `${left} ms`);
  });
});
