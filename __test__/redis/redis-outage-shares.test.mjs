// In an outage a process uses only its part of what it knows to be free, and it does not rush back afterwards.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  assertHeld,
  assertTokensLeft,
  assertWaits,
  caughtUp,
  HOUR,
  hourly,
  running,
  runs,
  waiting,
} from '../support/both-kinds.mjs';
import { called, redisSuite, startFleet } from '../support/fleet.mjs';
import { hold, range } from '../support/pools.mjs';

const key = 'tenant';
const costing = (tokens) => ({ key, cost: { tokens } });
const suite = { ...redisSuite, concurrency: 8 };

/** Unless `options` say otherwise, a process's part is a fifth. */
async function startPair(t, options) {
  const fleet = await startFleet(t, { concurrency: 10, fallbackConcurrency: 2, lease: HOUR, ...options });
  return [await fleet.joinByProxy(), await fleet.joinByProxy()];
}

async function cut(...members) {
  await caughtUp(...members);
  for (const { proxy } of members) proxy.drop();
  for (const { becomes } of members) await becomes('unavailable');
}

async function mend(member) {
  member.proxy.restore();
  await member.becomes('available');
  await caughtUp(member);
}

const assertTimesOut = ({ pool }, options) =>
  assert.rejects(pool.run(assert.fail, { ...options, maxWait: 30 }), { code: 'QUEUE_TIMEOUT' });

async function spend(member, ...amounts) {
  for (const tokens of amounts) await runs(member.pool, costing(tokens));
  await caughtUp(member);
}

for (const [scope, within] of [
  ['the limit', (limits) => limits],
  ['a key', (perKey) => ({ perKey })],
]) {
  describe(`in an outage, the windows of ${scope}`, suite, () => {
    const quota = within({ quotas: { tokens: hourly(100) } });

    for (const [window, options, terms] of [
      ['quota', quota, costing(100)],
      ['rate', within({ rate: hourly(1) }), { key }],
    ]) {
      test(`a ${window} that another process has spent stays spent`, async (t) => {
        const [alone, other] = await startPair(t, options);
        await runs(other.pool, terms);
        await caughtUp(other);
        const waiter = await waiting(alone, terms);
        await cut(alone);
        await assertTimesOut(alone, terms);
        assert.equal(waiter.calls, 0);
        await mend(alone);
        await assertWaits(alone, waiter);
      });
    }

    test('a process spends its part of what was left of a quota, and Redis counts that once', async (t) => {
      const [alone, other] = await startPair(t, quota);
      await spend(other, 40);
      await spend(alone, 10);
      await cut(alone);
      for (const tokens of [6, 4]) await runs(alone.pool, costing(tokens));
      await assertTimesOut(alone, costing(1));
      await mend(alone);
      await assertTokensLeft(other, 40, { key });
    });

    test('a process starts its part of what was left of a rate, and Redis counts that once', async (t) => {
      const [alone, other] = await startPair(t, within({ rate: hourly(15) }));
      for (const member of [other, other, other, other, alone]) {
        await runs(member.pool, { key });
        await caughtUp(member);
      }
      await cut(alone);
      for (let left = 2; left > 0; left--) await runs(alone.pool, { key });
      await assertTimesOut(alone, { key });
      await mend(alone);
      await Promise.all(range(8).map(() => runs(other.pool, { key })));
      await assertHeld(other, { key });
    });

    test('a refund frees as much as the same cost took', async (t) => {
      const [alone] = await startPair(t, quota);
      await cut(alone);
      await alone.pool.run(({ charge }) => charge({ tokens: 5 }), costing(20));
      await assertTimesOut(alone, costing(16));
      await runs(alone.pool, costing(15));
    });

    test('a fallback above the limit gives no more than the whole', async (t) => {
      const [alone, other] = await startPair(t, { ...quota, fallbackConcurrency: 20 });
      await spend(other, 40);
      await spend(alone, 10);
      await cut(alone);
      await assertTimesOut(alone, costing(51));
      await runs(alone.pool, costing(50));
    });

    test('a task that is larger than the part starts in an empty window, and fills it', async (t) => {
      const [alone] = await startPair(t, quota);
      await cut(alone);
      await runs(alone.pool, costing(30));
      await assertTimesOut(alone, costing(1));
    });

    test('a task that is larger than the part waits in a window that has been used', async (t) => {
      const [alone] = await startPair(t, quota);
      await spend(alone, 1);
      await cut(alone);
      await assertTimesOut(alone, costing(30));
    });

    test('what the fleet had spent becomes free when its time is up', async (t) => {
      const interval = 1000;
      const [alone, other] = await startPair(t, within({ rate: { limit: 1, interval } }));
      const first = await other.pool.run(Date.now, { key });
      const second = alone.pool.run(Date.now, { key });
      await cut(alone);
      // A slow machine only makes the gap longer.
      assert.ok((await second) - first >= interval - 1);
    });
  });
}

describe("in an outage, a key's slots", suite, () => {
  for (const [source, perKey, slots] of [
    ['6', { concurrency: 6 }, 3],
    ['5', { concurrency: 5 }, 2],
    ['1', { concurrency: 1 }, 1],
    ["a plan's 6", { concurrency: 1, limitsFor: () => ({ concurrency: 6 }) }, 3],
  ]) {
    test(`two fifths of ${source} are ${slots}, until Redis is back`, async (t) => {
      const [alone] = await startPair(t, { concurrency: 100, fallbackConcurrency: 40, perKey });
      await cut(alone);
      await Promise.all(range(slots).map(() => running(alone.pool, { key })));
      await assertTimesOut(alone, { key });
      await runs(alone.pool, { key: 'other' });
      await mend(alone);
      if (slots > 1) await running(alone.pool, { key });
    });
  }
});

describe('after an outage, the first process to return', suite, () => {
  /** This is long enough for the longest time that a process gives the others. */
  const OUTAGE = 1300;

  /** In the outage both members fill their fallback of 2, and `early` has 2 more tasks that wait. */
  async function afterOutage(t, options, terms, outage = OUTAGE) {
    const [early, late] = await startPair(t, { concurrency: 4, ...options });
    await cut(early, late);
    const [, others] = await Promise.all(
      [early, late].map(({ pool }) => Promise.all(range(2).map(() => running(pool, terms)))),
    );
    const waiters = range(2).map(() => hold(early.pool, terms));
    await sleep(outage);
    await mend(early);
    const assertNoneStarted = () => assert.deepEqual([waiters[0].calls, waiters[1].calls], [0, 0]);
    assertNoneStarted();
    return { early, late, others, waiters, assertNoneStarted };
  }

  const quotas = { tokens: hourly(1e6) };
  for (const [scope, options, terms, outage] of [
    ['a plain limit', {}, {}],
    ['a limit with a quota', { quotas }, costing(1)],
    ['a key', { concurrency: 100, fallbackConcurrency: 50, perKey: { concurrency: 4 } }, { key }],
    ['a limit whose leases have all ended', { quotas, lease: 3000 }, costing(1), 3100],
  ]) {
    test(`leaves the others their slots of ${scope}`, async (t) => {
      const { early, late, others, waiters, assertNoneStarted } = await afterOutage(t, options, terms, outage);
      await mend(late);
      await caughtUp(early);
      assert.equal((await early.limit.stats()).running, 4);
      assertNoneStarted();
      for (const task of others) task.finish();
      await Promise.all(waiters.map(called));
    });
  }

  test('does not wait for ever for one that stays away', async (t) => {
    const { waiters } = await afterOutage(t, {}, {});
    await Promise.all(waiters.map(called));
  });
});
