import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertHeld, caughtUp, HOUR, hourly, running, runs, waiting } from '../support/both-kinds.mjs';
import { called, redisSuite, SHORT_LEASE, startFleet } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { range } from '../support/pools.mjs';

const key = 'tenant';
const suite = { ...redisSuite, concurrency: 8 };
const rulesWith = (rate) => ({ concurrency: 10, rate, quotas: { tokens: rate }, perKey: { concurrency: 1, rate } });
const untilAllRest = (fleet) => until(async () => (await fleet.redis.command('ZCARD', fleet.key('leases'))) === 0);

describe('keys that Redis evicts', suite, () => {
  for (const part of ['state', 'index']) {
    test(`the loss of \`${part}\` is reported, and a running task keeps its key`, async (t) => {
      const fleet = await startFleet(t, rulesWith(hourly(100)));
      const member = await fleet.joinByProxy();
      const task = await running(member.pool, { key });
      await caughtUp(member);
      assert.equal(await fleet.redis.command('DEL', fleet.key(part)), 1);
      await until(() => member.events.length >= 2);
      assert.deepEqual(member.events, ['unavailable', 'available']);
      assert.match(member.errors[0].message, /lost.*keys.*maxmemory-policy/);

      await caughtUp(member);
      const waiter = await waiting(fleet.join(), { key });
      task.finish();
      await called(waiter);
    });
  }

  for (const part of ['state', 'index', 'leases']) {
    test(`after the loss of \`${part}\`, a holder tells Redis of its key again, though another noticed first`, async (t) => {
      const fleet = await startFleet(t, rulesWith(hourly(100)));
      const [holder, other] = [await fleet.joinByProxy(), await fleet.joinByProxy()];
      await running(holder.pool, { key });
      await running(other.pool, { key: 'other' });
      await caughtUp(holder, other);
      await fleet.redis.command('DEL', fleet.key(part));
      await caughtUp(other, holder);
      await assertHeld(other, { key });
    });
  }

  for (const part of ['state', 'index']) {
    test(`the loss of \`${part}\` while every member rested is reported on waking`, async (t) => {
      const fleet = await startFleet(t, { ...rulesWith(hourly(100)), lease: SHORT_LEASE });
      const { pool, errors } = fleet.join();
      await runs(pool, { key });
      await untilAllRest(fleet);
      assert.equal(await fleet.redis.command('DEL', fleet.key(part)), 1);
      await runs(pool, { key });
      await until(() => errors.length > 0);
      assert.match(errors[0].message, /lost.*keys/);
    });
  }
});

describe('no loss is reported', suite, () => {
  const brief = { limit: 50, interval: 40 };
  for (const [kind, rules] of Object.entries({
    plain: {},
    'with a rate': { rate: brief },
    'with keys': rulesWith(brief),
  })) {
    test(`for busy or sparse use of a limit, ${kind}`, async (t) => {
      const fleet = await startFleet(t, rules);
      const members = [await fleet.joinByProxy(), await fleet.joinByProxy()];
      await Promise.all(range(200).map((index) => runs(members[index % 2].pool, { key: `${index % 7}` })));
      for (const pause of range(12).map((index) => 30 + index * 2)) {
        await sleep(pause);
        await runs(members[pause % 4 === 0 ? 0 : 1].pool, { key });
      }
      await members[0].limit.close();
      await caughtUp(members[1]);
      assert.deepEqual(
        members.flatMap(({ errors }) => errors),
        [],
      );
    });

    test(`when the keys have expired in an idle time, ${kind}`, async (t) => {
      const fleet = await startFleet(t, { ...rules, lease: SHORT_LEASE });
      const members = [await fleet.joinByProxy(), await fleet.joinByProxy()];
      for (const { pool } of members) await runs(pool, { key });
      while (await fleet.redis.command('EXISTS', fleet.key('state'))) await sleep(20);
      for (const { pool } of members) await runs(pool, { key });
      await caughtUp(...members);
      assert.deepEqual(
        members.flatMap(({ errors }) => errors).filter(({ message }) => /lost/.test(message)),
        [],
      );
    });
  }

  test('when the rules change', async (t) => {
    const fleet = await startFleet(t, { concurrency: 10 });
    const members = [await fleet.joinByProxy(), await fleet.joinByProxy()];
    await Promise.all(members.map(({ pool }) => running(pool)));
    const none = { rate: null, quotas: null, perKey: null };
    for (const rules of [
      rulesWith(hourly(100)),
      none,
      rulesWith(brief),
      none,
      { rate: hourly(100) },
      rulesWith(hourly(100)),
    ]) {
      await members[0].limit.update(rules);
      for (const { pool } of members) await runs(pool, { key });
    }
    await members[1].limit.cooldown(HOUR, { key });
    await caughtUp(...members);
    assert.deepEqual(
      members.flatMap(({ errors }) => errors),
      [],
    );
  });
});

describe('a cooldown that has been cleared', suite, () => {
  for (const [scope, options] of Object.entries({ 'the limit': undefined, 'a key': { key } })) {
    test(`is not restored when Redis loses its data: ${scope}`, async (t) => {
      const fleet = await startFleet(t, { ...rulesWith(hourly(100)), lease: SHORT_LEASE });
      const [a, b] = [await fleet.joinByProxy(), await fleet.joinByProxy()];
      await running(a.pool);
      await a.limit.cooldown(HOUR, options);
      await b.limit.clearCooldown(options);
      await caughtUp(a, b);
      await fleet.redis.command('FLUSHALL');
      await caughtUp(a, b);
      for (const { pool } of [a, b]) await runs(pool, { key });
    });

    test(`is not restored by a member that was cut off meanwhile: ${scope}`, async (t) => {
      const fleet = await startFleet(t, { concurrency: 10, perKey: {}, lease: SHORT_LEASE, fallbackConcurrency: 1 });
      const [a, b] = [await fleet.joinByProxy(), await fleet.joinByProxy()];
      await running(a.pool);
      await a.limit.cooldown(HOUR, options);
      a.proxy.drop();
      await a.becomes('unavailable');
      await b.limit.clearCooldown(options);
      await until(async () => (await b.limit.stats()).running === 0);
      a.proxy.restore();
      await a.becomes('available');
      await caughtUp(a, b);
      for (const { pool } of [a, b]) await runs(pool, { key });
    });
  }
});
