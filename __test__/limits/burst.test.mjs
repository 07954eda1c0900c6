// `burst` spreads the starts of a rate or a quota.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { processLimit } from 'spillway';
import { assertPoolError, makePool, range } from '../support/pools.mjs';
import { timedPool } from '../support/starts.mjs';
import { settle, watch } from '../support/turns.mjs';

const key = 'k';
const timesOf = (starts) => starts.map((start) => Number(start.split('@')[1]));

for (const [scope, options] of Object.entries({ 'a pool': (limits) => limits, 'a key': (perKey) => ({ perKey }) })) {
  describe(`of ${scope}`, () => {
    const rate = { limit: 600, interval: 60_000, burst: 3 };

    for (const [limit, limits] of Object.entries({ rate: { rate }, quota: { quotas: { calls: rate } } })) {
      test(`a ${limit} lets a burst through, then keeps its pace, and saves up no more than a burst`, async (t) => {
        const { clock, starts, submit } = timedPool(t, options(limits));
        for (let round = 0; round < 2; round++) {
          range(5).forEach(() => submit('call', { key }));
          await clock.advance(10_000);
        }
        assert.deepEqual(timesOf(starts), [0, 0, 0, 100, 200, 10_000, 10_000, 10_000, 10_100, 10_200]);
      });
    }

    test('a backlog leaves evenly in every interval, and the window still holds', async (t) => {
      const { clock, starts, submit } = timedPool(t, options({ rate: { limit: 60, interval: 6000, burst: 5 } }));
      range(240).forEach(() => submit('call', { key }));
      await clock.advance(30_000);
      const times = timesOf(starts);
      const mostWithin = (span) =>
        Math.max(...times.map((from) => times.filter((at) => at >= from && at < from + span).length));
      assert.deepEqual([mostWithin(100), mostWithin(6000), times.at(-1) < 24_000], [5, 60, true]);
    });

    test('a backlog pauses for its burst only once', async (t) => {
      const { clock, starts, submit } = timedPool(t, options({ rate: { limit: 60, interval: 6000, burst: 5 } }));
      range(240).forEach(() => submit('call', { key }));
      await clock.advance(30_000);
      const afterPauses = timesOf(starts).filter((at, index, times) => at - times[index - 1] > 250);
      assert.deepEqual(afterPauses, [6000]);
    });

    const quotas = { tokens: { limit: 1000, interval: 1000, burst: 100 } };
    async function play(t, costs, real) {
      const { clock, starts, submit } = timedPool(t, { concurrency: 1, ...options({ quotas }) });
      for (const tokens of costs)
        submit('call', { key, cost: { tokens } }, ({ charge }) => real && charge({ tokens: real }));
      await clock.advance(60_000);
      return timesOf(starts);
    }

    test('a cost above it waits for a full bucket, and the rest is owed', async (t) => {
      assert.deepEqual(await play(t, [50, 300, 10]), [0, 50, 260]);
    });

    test('a refund can be used at once, and an excess is owed', async (t) => {
      assert.deepEqual(await play(t, [90, 90, 90], 10), [0, 0, 10]);
    });

    for (const earned of [100, 70]) {
      test(`a late refund leaves out the ${earned}% that the bucket has earned back`, async (t) => {
        const { clock, pool, starts, submit } = timedPool(t, options({ quotas }));
        const charge = await pool.run((context) => context.charge, { key, cost: { tokens: 100 } });
        await clock.advance(earned);
        range(30).forEach(() => submit('call', { key, cost: { tokens: 10 } }));
        await settle();
        charge({ tokens: 0 });
        await settle();
        assert.equal(starts.length, 10);
      });
    }

    test(`an absurd cost is owed ${scope === 'a pool' ? 'only up to the limit' : 'in full'}`, async (t) => {
      assert.deepEqual(await play(t, [20_000, 100]), [0, scope === 'a pool' ? 1000 : 20_000]);
    });

    test('a refusal says when the bucket will have room', async (t) => {
      const { submit } = timedPool(t, options({ rate }));
      const results = range(4).map(() => submit('call', { key, maxWait: 50 }));
      await settle();
      assertPoolError(results[3], 'QUEUE_TIMEOUT', { retryAfterMs: 100 });
    });
  });
}

test('one below 1 lets each start through on a full bucket', async (t) => {
  const { clock, pool, starts, submit } = timedPool(t, {
    maxQueue: 0,
    rate: { limit: 10, interval: 1000, burst: 0.5 },
  });
  watch(
    (async () => {
      for (const name of 'abc') await pool.ready().then(() => submit(name));
    })(),
  );
  await clock.advance(1000);
  assert.deepEqual(starts, ['a@0', 'b@100', 'c@200']);
});

test('setting the rate again brings no new burst', async (t) => {
  const { clock, pool, starts, submit } = timedPool(t, { rate: { limit: 10, interval: 1000, burst: 2 } });
  range(3).forEach(() => submit('call'));
  await settle();
  pool.rate = { limit: 20, interval: 1000, burst: 2 };
  await clock.advance(1000);
  assert.deepEqual([timesOf(starts), pool.rate.burst], [[0, 0, 50], 2]);
});

test('a bad one is refused by name', () => {
  for (const burst of [0, -1, 11, NaN, Infinity, '5', null]) {
    const rate = { limit: 10, interval: 1000, burst };
    const expecting = (name) =>
      new RegExp(`Expected \`${name}.burst\` to be a finite number above 0, up to \`limit\` \\(10\\), got`);
    assert.throws(() => makePool({ rate }), expecting('rate'));
    assert.throws(() => makePool({ perKey: { quotas: { tokens: rate } } }), expecting('perKey.quotas.tokens'));
    assert.throws(() => processLimit('bad burst', { concurrency: 1, rate }), expecting('rate'));
  }
});
