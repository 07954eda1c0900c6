// What was spent stays spent when Redis loses data, or would like to evict it.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { assertHeld, assertTokensLeft, caughtUp, HOUR, running, runs } from '../support/both-kinds.mjs';
import { scratchFolder } from '../support/connecting.mjs';
import { fleetOn, redisSuite, startFleet } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { readPage } from '../support/manual.mjs';
import { hold, range } from '../support/pools.mjs';
import { startRedis } from '../support/redis.mjs';
import { eventually } from '../support/replication.mjs';
import { startSentinel } from '../support/sentinel.mjs';

const key = 'tenant';
const costing = (tokens) => ({ key, cost: { tokens } });
const daily = (limit) => ({ limit, interval: 24 * HOUR });
const windows = { rate: daily(50), quotas: { tokens: daily(100) } };
const suite = { ...redisSuite, concurrency: 8 };
const untilAllRest = (fleet) => eventually(async () => (await fleet.redis.command('ZCARD', fleet.key('leases'))) === 0);

/** Each starts its servers. They keep what was written before `mark`, at most, when they `lose` the rest. */
const LOSSES = {
  async 'a restart with no data'() {
    const redis = await startRedis();
    return { redis, lose: redis.restart };
  },
  async 'a restart from an old dump'(t) {
    const redis = await startRedis({ dir: await scratchFolder(t) });
    return { redis, mark: () => redis.command('SAVE'), lose: redis.restart };
  },
  async 'a failover to a replica that is behind'() {
    const redis = await startSentinel({ count: 1, downAfter: 2000 });
    async function mark() {
      await redis.command('SET', 'mark', 1);
      assert.equal(await redis.command('WAIT', 1, 20_000), 1);
      await redis.command('ACL', 'SETUSER', 'default', '-psync', '-sync');
      await redis.command('CLIENT', 'KILL', 'TYPE', 'replica');
    }
    return { redis, mark, lose: redis.failOver };
  },
  async FLUSHALL() {
    const redis = await startRedis();
    return { redis, lose: () => redis.command('FLUSHALL'), keepsConnections: true };
  },
};

async function assertUsed({ limit }, starts, tokens) {
  for (const which of [undefined, { key }]) {
    const { rate, quotas } = await limit.remaining(which);
    assert.deepEqual(
      { which, left: [rate.remaining, quotas.tokens.remaining] },
      { which, left: [50 - starts, 100 - tokens] },
    );
  }
}

const losses = ({ errors }) => errors.filter(({ message }) => /lost/.test(message)).length;
const untilRestored = (member, count = 1) =>
  until(() => losses(member) >= count && member.events.at(-1) === 'available');

describe('live members restore exactly what Redis has lost', suite, () => {
  const options = { concurrency: 10, fallbackConcurrency: 2, ...windows, perKey: windows };
  // Their leases differ, so each is a member of its own.
  const join = (fleet, index) => fleet.join({ lease: 3000 + index });

  for (const [loss, start] of Object.entries(LOSSES)) {
    for (const state of ['busy', 'idle']) {
      test(`after ${loss}, while they are ${state}`, async (t) => {
        const { redis, mark, lose, keepsConnections } = await start(t);
        const fleet = fleetOn(t, redis, options);
        const members = [join(fleet, 0), join(fleet, 1)];
        for (const { pool } of members) await runs(pool, costing(5));
        await caughtUp(...members);
        await mark?.();
        const tasks = await Promise.all(members.map(({ pool }) => running(pool, costing(30))));
        tasks[0].context.charge({ tokens: 10 });
        if (state === 'idle') for (const task of tasks) task.finish();
        await caughtUp(...members);
        if (state === 'idle') await untilAllRest(fleet);

        await lose();
        // Nothing tells an idle member of a loss that leaves its connection open.
        if (keepsConnections) await Promise.allSettled(members.map(({ limit }) => limit.stats()));
        for (const member of members) await untilRestored(member);
        const newcomer = join(fleet, 2);
        await assertUsed(newcomer, 4, 50);
        await caughtUp(...members);
        await assertUsed(newcomer, 4, 50);
        await assertTokensLeft(newcomer, 50, { key });
      });
    }
  }

  test('after one loss and then another', async (t) => {
    const fleet = await startFleet(t, options);
    const member = join(fleet, 0);
    for (const count of [1, 2]) {
      await running(member.pool, costing(20));
      await caughtUp(member);
      await fleet.redis.command('FLUSHALL');
      await untilRestored(member, count);
      await assertUsed(member, count, 20 * count);
    }
  });

  test('for more keys than one call can carry', async (t) => {
    const fleet = await startFleet(t, { concurrency: 100, perKey: { rate: daily(1) } });
    const [member, keys] = [join(fleet, 0), range(400).map(String)];
    await Promise.all(keys.map((key) => runs(member.pool, { key })));
    await caughtUp(member);
    await fleet.redis.restart();
    await untilRestored(member);
    await caughtUp(member);
    const newcomer = join(fleet, 1);
    const waiters = keys.map((key) => hold(newcomer.pool, { key }));
    await runs(newcomer.pool, { key });
    assert.equal(waiters.filter(({ calls }) => calls > 0).length, 0);
  });

  test('and nothing after a restart that loses nothing', async (t) => {
    const fleet = await startFleet(t, options, {
      dir: await scratchFolder(t),
      appendonly: 'yes',
      appendfsync: 'always',
    });
    const member = join(fleet, 0);
    await running(member.pool, costing(20));
    await caughtUp(member);
    await fleet.redis.restart();
    await eventually(() => member.limit.stats().catch(() => false));
    await caughtUp(member);
    assert.equal(losses(member), 0);
    await assertUsed(member, 1, 20);
  });
});

describe('a limit with a long window', suite, () => {
  const [MANUAL_RIGHTS] = readPage('docs/redis.md').match(/^ACL SETUSER .*/m);

  async function startAs(t, rights, options) {
    const redis = await startRedis();
    const url = redis.url.replace('//', '//spillway:PASSWORD@');
    const fleet = fleetOn(t, redis, { url, concurrency: 10, ...options });
    await redis.command(...rights.split(' '));
    return fleet;
  }

  /** Redis is left with too little memory until it has evicted all that it may. */
  async function evict(redis, policy) {
    await redis.command('SET', 'cached', 1, 'EX', 1e7);
    await redis.command('CONFIG', 'SET', 'maxmemory-policy', policy, 'maxmemory', 1);
    await until(async () => !/expires=[1-9]/.test(await redis.command('INFO', 'keyspace')));
    await redis.command('CONFIG', 'SET', 'maxmemory', 0);
    assert.equal(await redis.command('EXISTS', 'cached'), 0);
  }

  const [rate, quotas] = [daily(1), { tokens: daily(100) }];
  for (const [window, options, terms] of [
    ['its rate', { rate }, {}],
    ['its quota', { quotas }, costing(100)],
    ["a key's rate", { perKey: { rate } }, { key }],
    ["a key's quota", { perKey: { quotas } }, costing(100)],
    ["the quota of a key's own plan", { perKey: { limitsFor: () => ({ quotas }) } }, costing(100)],
  ]) {
    for (const policy of ['volatile-lru', 'volatile-ttl']) {
      test(`keeps ${window} under ${policy}, with no member left to restore it`, async (t) => {
        const fleet = await startAs(t, MANUAL_RIGHTS, options);
        const spender = fleet.join();
        // Its keys get an expiry first, which the start must then take away.
        await caughtUp(spender);
        await runs(spender.pool, terms);
        await spender.limit.close();
        await evict(fleet.redis, policy);
        const newcomer = fleet.join();
        await assertHeld(newcomer, terms);
        await assert.rejects(
          runs(newcomer.pool, { ...terms, maxWait: 10_000 }),
          ({ retryAfterMs }) => retryAfterMs > HOUR,
        );
      });
    }
  }

  test('works for a user who may not PERSIST', async (t) => {
    const fleet = await startAs(t, `${MANUAL_RIGHTS} -persist`, { quotas, perKey: { quotas } });
    const members = [fleet.join({ lease: 20_000 }), fleet.join({ lease: 20_001 })];
    await caughtUp(...members);
    await runs(members[0].pool, costing(60));
    await members[0].limit.close();
    await assertTokensLeft(members[1], 40, { key });
    assert.deepEqual([...members[0].errors, ...members[1].errors], []);
    for (const name of await fleet.keys()) {
      const left = await fleet.redis.command('PTTL', name);
      assert.ok(left === -1 || left > 23 * HOUR || !name.endsWith(':state'), `${name} expires in ${left} ms`);
    }
  });
});

describe('an idle member whose connection was dropped in silence', suite, () => {
  for (const [kind, options, terms] of [
    ['a plain limit', {}, {}],
    ['a limit with windows and keys', { ...windows, perKey: windows }, costing(10)],
  ]) {
    test(`is no sign of a loss when it returns to ${kind}`, async (t) => {
      const fleet = await startFleet(t, { concurrency: 10, ...options });
      const dropped = await fleet.joinByProxy();
      const [, id] = /\bid=(\d+)/.exec(await fleet.redis.command('CLIENT', 'LIST', 'TYPE', 'pubsub'));
      const healthy = await fleet.joinByProxy();
      for (const { pool } of [dropped, healthy]) await runs(pool, terms);
      await untilAllRest(fleet);
      dropped.proxy.silenceOpenConnections();
      await fleet.redis.command('CLIENT', 'KILL', 'ID', id);
      await until(async () => (await healthy.limit.stats()).members === 1);

      await eventually(() => dropped.limit.stats().catch(() => false));
      await runs(healthy.pool, { ...terms, maxWait: 0 });
      assert.deepEqual([losses(dropped), healthy.events], [0, []]);
      if (terms.cost) await assertTokensLeft(healthy, 70, { key });
    });
  }
});
