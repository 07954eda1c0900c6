// `burst`, `reportRemaining` and `remaining` on a shared limit.
import assert from 'node:assert/strict';
import { limitFetch } from 'spillway/fetch';
import {
  assertHeld,
  assertTokensLeft,
  caughtUp,
  HOUR,
  hourly,
  onBothKinds,
  running,
  runs,
  waiting,
} from '../support/both-kinds.mjs';
import { called } from '../support/fleet.mjs';
import { inTurn, startOrigin } from '../support/origin.mjs';

const key = 'k';
/** Redis may free what was spent late, by 1/128 of the interval. */
const LATEST_RESET = HOUR + HOUR / 128 + 1;
const daily = (limit, burst) => ({ limit, interval: 24 * HOUR, burst });

for (const [scope, options, which] of [
  ['the limit', (limits) => limits, undefined],
  ['a key', (perKey) => ({ perKey }), { key }],
  ['a key with its own plan', (limits) => ({ perKey: { limitsFor: () => limits } }), { key }],
]) {
  onBothKinds(scope, (test) => {
    test(
      'has one burst of its rate for all members, and then its pace',
      options({ rate: daily(24, 3) }),
      async ({ a, b }) => {
        for (const { pool } of [a, b, a]) await runs(pool, { key });
        await caughtUp(a);
        const { retryAfterMs } = await runs(b.pool, { key, maxWait: 600_000 }).catch((error) => error);
        assert.ok(Math.abs(retryAfterMs - HOUR) < 60_000, `${retryAfterMs}`);
      },
    );

    test(
      'goes on when its bucket has room again',
      options({ rate: { limit: 3_600_000, interval: 20 * HOUR, burst: 1 } }),
      async ({ a, b }) => {
        const times = await Promise.all([a, b, a, b].map(({ pool }) => pool.run(() => performance.now(), { key })));
        assert.ok(Math.max(...times) - Math.min(...times) >= 3 * 19);
      },
    );

    test(
      'gives a refund back to the bucket of a quota',
      options({ quotas: { tokens: daily(1000, 100) } }),
      async ({ a, b }) => {
        const task = await running(a.pool, { key, cost: { tokens: 90 } });
        await assertHeld(b, { key, cost: { tokens: 20 } });
        task.context.charge({ tokens: 30 });
        await caughtUp(a);
        await assertTokensLeft(b, 70, { key });
      },
    );

    test(
      "follows the server's count in every member",
      options({ quotas: { tokens: daily(1000) } }),
      async ({ a, b }) => {
        const task = await running(a.pool, { key, cost: { tokens: 10 } });
        await caughtUp(a);
        await runs(b.pool, { key, cost: { tokens: 25 } });
        await caughtUp(b);
        task.context.reportRemaining({ tokens: 100 });
        await caughtUp(a);
        assert.equal((await b.limit.remaining(which)).quotas.tokens.remaining, 65);
        await assertTokensLeft(b, 65, { key });
      },
    );

    test('says what remains', options({ rate: hourly(5), quotas: { 'tökens/h': hourly(100) } }), async ({ a, b }) => {
      const whole = (limit) => ({ limit, remaining: limit, resetMs: 0 });
      assert.deepEqual(await b.limit.remaining(which), { rate: whole(5), quotas: { 'tökens/h': whole(100) } });
      await runs(a.pool, { key, cost: { 'tökens/h': 30 } });
      await caughtUp(a);
      const { rate, quotas } = await b.limit.remaining(which);
      assert.deepEqual([rate.remaining, quotas['tökens/h'].remaining], [4, 70]);
      for (const { resetMs } of [rate, quotas['tökens/h']])
        assert.ok(resetMs > HOUR - 60_000 && resetMs <= LATEST_RESET);
    });

    test('spends nothing when it is asked what remains', options({ rate: hourly(1) }), async ({ a, b }) => {
      for (const { limit } of [a, b, a]) assert.equal((await limit.remaining(which)).rate.remaining, 1);
      await runs(b.pool, { key, maxWait: 0 });
    });

    test('takes a `burst` from an update', options({ quotas: { tokens: daily(1000) } }), async ({ a, b }) => {
      for (const { limit } of [a, b]) await limit.update(options({ quotas: { tokens: daily(1000, 100) } }));
      await runs(a.pool, { key, cost: { tokens: 60 } });
      await caughtUp(a);
      await assertTokensLeft(b, 40, { key });
    });

    test(
      'wakes the waiters of every member when its cooldown is cleared',
      options({ rate: hourly(5) }),
      async ({ a, b }) => {
        await a.limit.cooldown(HOUR, which);
        await caughtUp(b);
        const waiters = [await waiting(a, { key }), await waiting(b, { key })];
        await b.limit.clearCooldown(which);
        await Promise.all(waiters.map(called));
      },
    );
  });
}

onBothKinds('limitFetch', (test) => {
  const quotas = { tokens: daily(1000, 500) };
  const settings = { options: () => ({ cost: { tokens: 10 } }), remaining: { tokens: 'x-left' } };

  test('what a response says is left binds every member', { quotas }, async ({ a, b }, t) => {
    const { url } = await startOrigin(t, inTurn([200, { 'x-left': 100 }]));
    assert.equal(await (await limitFetch(a.pool, settings)(url)).text(), '200');
    await caughtUp(a);
    const { remaining } = (await b.limit.remaining()).quotas.tokens;
    // The margin is at most the cost of the call.
    assert.ok(remaining >= 90 && remaining <= 100, `${remaining} remain`);
    await assertTokensLeft(b, remaining);
  });

  test('a 429 pauses every member until the cooldown is cleared', { quotas }, async ({ a, b }, t) => {
    const { url, calls } = await startOrigin(t, inTurn([429, { 'retry-after': 50 }], [200]));
    assert.equal(await (await limitFetch(a.pool, settings)(url)).text(), '429');
    await caughtUp(a, b);
    const response = limitFetch(b.pool, settings)(url);
    await assertHeld(b);
    assert.equal(calls.length, 1);
    await a.limit.clearCooldown();
    assert.equal(await (await response).text(), '200');
  });
});
