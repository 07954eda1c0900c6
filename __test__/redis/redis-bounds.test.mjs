// Neither Redis's memory nor its work for one call grows with the use of a limit.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { caughtUp, hourly, running, runs } from '../support/both-kinds.mjs';
import { redisSuite, startFleet } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { range } from '../support/pools.mjs';
import { bytesStored, logScriptCalls, mostCommands } from '../support/redis-usage.mjs';

const key = 'tenant';
const useKeys = (pool, count) => pool.map(range(count), () => {}, { key: String });

describe('what a limit costs Redis', redisSuite, () => {
  test('windows take no more memory for more starts', async (t) => {
    const rate = hourly(1e9);
    const fleet = await startFleet(t, {
      concurrency: 50,
      rate,
      quotas: { tokens: rate },
      perKey: { rate, quotas: { tokens: rate } },
    });
    const member = fleet.join();
    async function bytesAfter(starts) {
      await member.pool.map(range(starts), (index, _, { charge }) => charge({ tokens: index % 9 }), {
        key,
        cost: { tokens: 4 },
      });
      await member.pool.idle();
      return bytesStored(fleet);
    }
    const [first, second] = [await bytesAfter(1000), await bytesAfter(4000)];
    assert.ok(second < first + 4000, `${first} bytes became ${second}`);
  });

  test('a key with only slots is gone as soon as it is idle', async (t) => {
    const fleet = await startFleet(t, { concurrency: 20, perKey: { concurrency: 1 } });
    const member = fleet.join();
    const records = () => fleet.redis.command('HLEN', fleet.key('state'));
    await running(member.pool, { key });
    const before = await records();
    await useKeys(member.pool, 500);
    await until(async () => (await records()) === before);
    assert.equal(await fleet.redis.command('ZCARD', fleet.key('expiries')), 1);
  });

  test('keys whose windows have passed are cleared away while the limit is in use', async (t) => {
    const fleet = await startFleet(t, { concurrency: 20, perKey: { rate: { limit: 5, interval: 200 } } });
    const member = fleet.join();
    await running(member.pool);
    await useKeys(member.pool, 500);
    await until(async () => {
      await member.limit.stats();
      return (await fleet.redis.command('ZCARD', fleet.key('expiries'))) === 0;
    });
    assert.deepEqual(
      (await fleet.redis.command('HKEYS', fleet.key('state'))).filter((field) => field.startsWith('k')),
      [],
    );
  });

  test('every key in Redis expires, and none is left some time after the last member', async (t) => {
    const rate = { limit: 1000, interval: 100 };
    const fleet = await startFleet(t, {
      concurrency: 5,
      lease: 600,
      rate,
      quotas: { tokens: rate },
      perKey: { concurrency: 1, rate },
    });
    const { limit, pool } = fleet.join({ fallbackConcurrency: 5 });
    await running(pool, { key });
    await useKeys(pool, 50);
    for (const name of await fleet.keys()) assert.notEqual(await fleet.redis.command('PTTL', name), -1, name);
    await limit.close();
    while ((await fleet.keys()).length > 0) await sleep(20);
  });

  test('a call runs no more commands when the limit has thousands of keys', async (t) => {
    const fleet = await startFleet(t, { concurrency: 100, perKey: { concurrency: 1, rate: hourly(100) } });
    const member = fleet.join();
    async function commandsForOneKey() {
      await member.pool.idle();
      await caughtUp(member);
      const scriptCalls = await logScriptCalls(fleet.redis);
      for (let round = 0; round < 5; round++) await runs(member.pool, { key });
      await caughtUp(member);
      return mostCommands(await scriptCalls());
    }
    const few = await commandsForOneKey();
    await useKeys(member.pool, 2000);
    const many = await commandsForOneKey();
    assert.equal(await fleet.redis.command('ZCARD', fleet.key('expiries')), 2001);
    assert.ok(few > 5 && many <= few + 10, `${few} commands became ${many}`);
  });

  test('thousands of keys from an outage arrive in calls of a bounded size', async (t) => {
    const fleet = await startFleet(t, { concurrency: 100, fallbackConcurrency: 100, perKey: { rate: hourly(1) } });
    const { pool, proxy, becomes } = await fleet.joinByProxy();
    proxy.drop();
    await becomes('unavailable');
    await useKeys(pool, 3000);
    const scriptCalls = await logScriptCalls(fleet.redis);
    proxy.restore();
    await until(async () => (await fleet.redis.command('ZCARD', fleet.key('expiries'))) === 3000);
    const most = mostCommands(await scriptCalls());
    assert.ok(most > 5 && most < 300, `${most} commands in a call`);
  });

  test('a member that has used 8 quota names says so when another process brings a ninth', async (t) => {
    const fleet = await startFleet(t);
    const quotas = Object.fromEntries(range(8).map((index) => [`quota${index}`, hourly(1)]));
    const older = await fleet.joinByProxy({ quotas });
    const newer = await fleet.joinByProxy({ quotas: { tokens: hourly(2) } });
    await older.becomes('unavailable');
    assert.match(older.errors[0].message, /restart/);
    await assert.rejects(older.pool.run(assert.fail, { maxWait: 30 }), { code: 'QUEUE_TIMEOUT' });
    await runs(newer.pool, { cost: { tokens: 2 } });
  });
});
