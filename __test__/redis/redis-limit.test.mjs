import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { Redis } from 'ioredis';
import { called, ended, redisSuite, startFleet } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { assertFulfilled, assertPoolError, hold, range } from '../support/pools.mjs';
import { untilStats } from '../support/shared.mjs';

const HOUR = 3_600_000;

const weightAt = (runs, instant) =>
  runs.filter(({ start, end }) => start <= instant && instant < end).reduce((sum, { weight }) => sum + weight, 0);

/** Lines up a process for each weight, each with `count` tasks, then lets all go. Gives the runs in order of start. */
async function race(t, concurrency, weights, count) {
  const fleet = await startFleet(t, { concurrency });
  const { limit, pool } = fleet.join();
  const barrier = await pool.acquire({ weight: concurrency });
  const work = weights.map(async (weight, member) => {
    const runs = await fleet.startProcess().ask('work', count, weight);
    return runs.map((run) => ({ ...run, member }));
  });
  await untilStats(limit, { queued: weights.length * count });
  barrier.release();
  const runs = (await Promise.all(work)).flat().sort((a, b) => a.start - b.start);
  await untilStats(limit, { running: 0, queued: 0 });
  return runs;
}

describe('a limit across processes', redisSuite, () => {
  test('never has more weight running than it allows', async (t) => {
    const runs = await race(t, 4, [1, 1, 3], 60);
    assert.equal(runs.length, 180);
    assert.equal(Math.max(...runs.map(({ start }) => weightAt(runs, start))), 4);
  });

  test('serves processes in turn', async (t) => {
    const firstHalf = (await race(t, 1, [1, 1, 1], 40)).slice(0, 60);
    const shares = range(3).map((member) => firstHalf.filter((run) => run.member === member).length);
    assert.ok(Math.min(...shares) >= 15, `Shares of 60: ${shares}`);
  });

  test('lets no light task overtake a heavy one, which above the limit runs alone', async (t) => {
    const fleet = await startFleet(t, { concurrency: 2 });
    const { limit, pool } = fleet.join();
    const permit = await pool.acquire();
    const giant = fleet.startProcess();
    const giantStarted = giant.ask('hold', { weight: 5 });
    await fleet.untilInLine(1);
    const light = hold(pool);
    await untilStats(limit, { running: 1, queued: 2 });
    permit.release();
    await giantStarted;
    await untilStats(limit, { running: 5, queued: 1 });
    assert.equal(light.calls, 0);
    await giant.ask('finish');
    await called(light);
  });

  test('leaves nothing with a process that has gone idle', async (t) => {
    const fleet = await startFleet(t, { concurrency: 4 });
    await fleet.startProcess().ask('work', 50);
    const { limit, pool } = fleet.join();
    await Promise.all(range(4).map(() => called(hold(pool))));
    await untilStats(limit, { running: 4, members: 2 });
  });

  test('counts starts against one rate, retries and departed processes included', async (t) => {
    const fleet = await startFleet(t, { concurrency: 10, rate: { limit: 5, interval: HOUR } });
    const other = fleet.startProcess();
    await other.ask('work', 2);
    other.ask('exit');
    await other.exited;
    const { limit, pool } = fleet.join();
    await pool.run(({ attempt }) => assert.equal(attempt, 2), { retry: { retries: 1, delay: 0 } });
    const tasks = range(3).map(() => hold(pool));
    await called(tasks[0]);
    await fleet.untilRenewed(0);
    await untilStats(limit, { running: 1, queued: 2 });
    assert.deepEqual(
      tasks.map((task) => task.calls),
      [1, 0, 0],
    );
    await limit.update({ rate: null });
    await Promise.all(tasks.map(called));
  });

  test('starts more as the window of the rate moves on', async (t) => {
    const rate = { limit: 4, interval: 200 };
    const fleet = await startFleet(t, { concurrency: 10, rate });
    const members = range(2).map(() => fleet.startProcess());
    await Promise.all(members.map(({ ask }) => ask('work', 0)));
    const origin = Number(process.hrtime.bigint()) / 1e6;
    const runs = await Promise.all(members.map(({ ask }) => ask('work', 8)));
    const starts = runs
      .flat()
      .map(({ start }) => start - origin)
      .sort((a, b) => a - b);
    for (const [index, start] of starts.entries()) {
      assert.ok(start >= Math.floor(index / rate.limit) * rate.interval, `Starts: ${starts}`);
    }
  });

  test('gives `maxWait: 0` one try', async (t) => {
    const fleet = await startFleet(t);
    const { pool } = fleet.join();
    assert.equal(await pool.run(() => 'free', { maxWait: 0 }), 'free');
    await fleet.startProcess().ask('hold');
    await assert.rejects(pool.run(assert.fail, { maxWait: 0 }), { code: 'QUEUE_TIMEOUT', started: false });
  });
});

describe('traffic to Redis', redisSuite, () => {
  test('a freed slot goes to a waiting process only when that calls', async (t) => {
    const fleet = await startFleet(t);
    const holder = fleet.join();
    const permit = await holder.pool.acquire();
    const { pool, proxy, events } = await fleet.joinByProxy();
    const task = hold(pool);
    await fleet.untilInLine(1);
    proxy.hold('requests');
    permit.release();
    await untilStats(holder.limit, { running: 0, queued: 1 });
    assert.equal(task.calls, 0);
    proxy.restore();
    await called(task);
    assert.deepEqual(events, []);
  });

  test('the poll makes up for a lost notification', async (t) => {
    const fleet = await startFleet(t);
    const permit = await fleet.join().pool.acquire();
    const { pool, proxy, events } = await fleet.joinByProxy();
    const task = hold(pool);
    await fleet.untilInLine(1);
    proxy.muteNotifications();
    permit.release();
    await called(task);
    assert.equal(proxy.notificationsLost, 1);
    assert.deepEqual(events, []);
  });

  test('does not grow with the number of waiters', async (t) => {
    const fleet = await startFleet(t);
    const { limit, pool } = fleet.join();
    await pool.acquire();
    const before = await fleet.scriptCalls();
    for (let count = 0; count < 5000; count++) pool.offer(() => {});
    await fleet.untilRenewed(1000);
    const calls = (await fleet.scriptCalls()) - before;
    assert.ok(calls > 0 && calls < 50, `${calls} calls`);
    assert.equal((await limit.stats()).queued, 5000);
  });

  test('touches keys only from inside the script', async (t) => {
    const fleet = await startFleet(t, { rate: { limit: 100, interval: 1000 } });
    const monitor = await new Redis(fleet.redis.url, { lazyConnect: true }).monitor();
    const sent = new Set();
    monitor.on('monitor', (_time, [command], source) => source === 'lua' || sent.add(command.toUpperCase()));
    const { limit, pool } = fleet.join();
    await pool.map(range(5), () => {});
    await limit.update({ concurrency: 2 });
    await limit.close();
    await fleet.redis.command('ECHO', 'end');
    await until(() => sent.has('ECHO'));
    monitor.disconnect();
    const keyless = ['HELLO', 'CLIENT', 'SUBSCRIBE', 'SCRIPT', 'INFO', 'ECHO'];
    assert.deepEqual(
      [...sent].filter((command) => !keyless.includes(command)),
      ['EVALSHA'],
    );
  });

  test('work goes on over a slow link', async (t) => {
    const fleet = await startFleet(t, { concurrency: 2 });
    const { pool, proxy, events } = await fleet.joinByProxy();
    proxy.delay(20);
    assert.deepEqual(await pool.map(range(10), (item) => item), range(10));
    assert.deepEqual(events, []);
  });
});

describe('update, stats and close', redisSuite, () => {
  test('an update holds for every process, and lowering disturbs no task', async (t) => {
    const fleet = await startFleet(t);
    const { limit } = fleet.join();
    const other = fleet.startProcess();
    const starts = range(3).map(() => other.ask('hold'));
    await untilStats(limit, { running: 1, queued: 2 });
    await limit.update({ concurrency: 3 });
    await Promise.all(starts);
    await limit.update({ concurrency: 1 });
    await untilStats(limit, { concurrency: 1, running: 3 });
    assert.deepEqual(await other.ask('finish'), ['done', 'done', 'done']);
  });

  test('a repeated declaration leaves an update alone, and a new one replaces it', async (t) => {
    const fleet = await startFleet(t, { concurrency: 2 });
    const first = fleet.join().limit;
    await first.update({ concurrency: 7 });
    await first.close();
    const { limit } = fleet.join();
    assert.equal((await limit.stats()).concurrency, 7);
    fleet.startProcess({ concurrency: 3 });
    await untilStats(limit, { concurrency: 3, members: 2 });
  });

  test("stats give the fleet's depth and oldest wait", async (t) => {
    const fleet = await startFleet(t);
    const { limit, pool } = fleet.join();
    await pool.acquire();
    assert.deepEqual(await limit.stats(), { concurrency: 1, running: 1, queued: 0, oldestWait: 0, members: 1 });
    const beforeAny = await fleet.serverTime();
    fleet.startProcess().ask('work', 3);
    await untilStats(limit, { queued: 3 });
    await until(async () => (await limit.stats()).oldestWait > 300);
    hold(pool);
    const { oldestWait, ...counts } = await limit.stats();
    assert.deepEqual(counts, { concurrency: 1, running: 1, queued: 4, members: 2 });
    assert.ok(oldestWait > 200 && oldestWait <= (await fleet.serverTime()) - beforeAny, `${oldestWait} ms`);
  });

  test('close gives back what it holds, disconnects, and its pools refuse work', async (t) => {
    const fleet = await startFleet(t, { lease: HOUR });
    const { limit, pool } = fleet.join();
    await called(hold(pool));
    const waiter = hold(pool);
    const nextStarted = fleet.startProcess().ask('hold');
    await untilStats(limit, { queued: 2 });
    await Promise.all([limit.close(), limit.close(), nextStarted, ended(waiter)]);
    assertPoolError(waiter, 'POOL_CLOSED', { started: false });
    await assert.rejects(pool.run(assert.fail), { code: 'POOL_CLOSED' });
    await assert.rejects(limit.stats(), /closed/);
    await assert.rejects(limit.update({ concurrency: 2 }), /closed/);
    await until(async () => (await fleet.redis.command('PUBSUB', 'CHANNELS')).length === 1);
  });

  test('handles with equal options share a connection, and one outlives the other', async (t) => {
    const fleet = await startFleet(t);
    const first = await fleet.joinByProxy();
    const second = fleet.join({ url: first.proxy.url });
    await untilStats(second.limit, { members: 2 });
    await first.limit.close();
    const task = hold(second.pool);
    await called(task);
    task.finish('done');
    await ended(task);
    assertFulfilled(task, 'done');
    await untilStats(second.limit, { members: 1, running: 0 });
    assert.equal(first.proxy.connections, 1);
  });
});
