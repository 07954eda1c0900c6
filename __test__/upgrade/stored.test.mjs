// What each release left in Redis, opened by this build.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { until } from '../support/http.mjs';
import { range } from '../support/pools.mjs';
import { logScriptCalls, mostCommands } from '../support/redis-usage.mjs';
import { assertRoomFor, assertStarted, perHour, startDeploy, suite } from './deploy.mjs';
import { FIRST, LATEST, RELEASES } from './release.mjs';

const HOUR = 3_600_000;
const tokens = (amount, key) => ({ cost: { tokens: amount }, key });

for (const release of RELEASES) {
  describe(`what ${release} stored in layout 1`, suite, () => {
    test('an update holds, though the new process declares the first limits', async (t) => {
      const { startOld, startNew } = await startDeploy(t, { concurrency: 5, rate: perHour(100) }, release);
      const old = startOld();
      await old('update', { concurrency: 2, rate: perHour(3) });
      await old('close');

      const next = startNew();
      await next('hold', 5);
      await assertStarted(next, 2);
      await next('release');
      await assertStarted(next, 3);
    });

    for (const used of [7, 5000]) {
      test(`${used} starts still count against the rate`, async (t) => {
        const { startOld, startNew, read } = await startDeploy(t, { rate: perHour(used + 300) }, release);
        const old = startOld();
        await old('run', used);
        await old('close');
        // Later releases merge the starts beyond the first 256.
        assert.equal((await read('ZCARD', 'starts')) === used, release === FIRST || used <= 256);
        await assertRoomFor(startNew(), 300);
      });
    }

    test('thousands of starts leave the window when their time is up', async (t) => {
      const { startOld, startNew } = await startDeploy(t, { rate: { limit: 3000, interval: 4000 } }, release);
      const old = startOld();
      const earlier = await old('run', 3000);
      await old('close');
      const later = await startNew()('run', 3000);
      for (const [index, time] of later.entries())
        assert.ok(time - earlier[index] >= 4000, `start ${index} came early`);
    });
  });
}

describe(`what ${LATEST} stored in layout 1.1`, suite, () => {
  /** Returns a process of this build, once an old one has done its `work` and left. */
  async function after(t, options, work) {
    const { startOld, startNew, version } = await startDeploy(t, options, LATEST);
    const old = startOld();
    await work(old);
    await old('close');
    assert.equal(await version(), '1.1');
    return startNew();
  }

  test('what was spent still counts against a quota', async (t) => {
    const next = await after(t, { quotas: { tokens: perHour(100) } }, (old) => old('run', 7, tokens(10)));
    await assertRoomFor(next, 3, tokens(10));
  });

  test('starts still count against the rate beside a quota', async (t) => {
    const options = { rate: perHour(1020), quotas: { tokens: perHour(1e6) } };
    await assertRoomFor(await after(t, options, (old) => old('run', 1000)), 20);
  });

  test('each key keeps the rate that it has used', async (t) => {
    const next = await after(t, { perKey: { rate: perHour(5) } }, (old) => old('run', 3, { key: 'used' }));
    await assertRoomFor(next, 2, { key: 'used' });
    await assertRoomFor(next, 5, { key: 'fresh' });
  });

  test('each key keeps what it has spent of its quota', async (t) => {
    const options = { perKey: { quotas: { tokens: perHour(50) } } };
    const next = await after(t, options, (old) => old('run', 1, tokens(30, 'used')));
    await assertRoomFor(next, 2, tokens(10, 'used'));
    await assertRoomFor(next, 5, tokens(10, 'fresh'));
  });

  test("a key's cooldown holds that key alone", async (t) => {
    const next = await after(t, { perKey: { concurrency: 5 } }, (old) => old('cooldown', 3_600_000, { key: 'cooled' }));
    await assertRoomFor(next, 0, { key: 'cooled' });
    await next('run', 1, { key: 'fresh' });
    await assertStarted(next, 1);
  });

  test('an update holds, though the new process declares the first limits', async (t) => {
    const declared = { quotas: { tokens: perHour(1000) }, perKey: { concurrency: 5 } };
    const changes = { quotas: { tokens: perHour(30) }, perKey: { concurrency: 2 } };
    const next = await after(t, declared, (old) => old('update', changes));
    await next('hold', 5, tokens(10, 'one'));
    await assertStarted(next, 2);
    await next('release');
    await assertStarted(next, 3);
  });

  test("a key keeps what it has used of its own plan's limits", async (t) => {
    const plans = { trial: { rate: perHour(5) }, metered: { quotas: { tokens: perHour(50) } } };
    const next = await after(t, { plans }, async (old) => {
      await old('run', 3, { key: 'trial' });
      await old('run', 1, tokens(30, 'metered'));
    });
    await assertRoomFor(next, 2, { key: 'trial' });
    await assertRoomFor(next, 2, tokens(10, 'metered'));
  });

  test('a key still owes what it spent beyond its quota', async (t) => {
    const quotaOf = (limit) => ({ perKey: { quotas: { tokens: perHour(limit) } } });
    const next = await after(t, quotaOf(100), (old) => old('run', 1, tokens(250, 'debtor')));
    await next('submit', 6, tokens(10, 'debtor'));
    await assertStarted(next, 0);
    await next('update', quotaOf(300));
    await assertStarted(next, 5);
  });

  const KEYED = { quotas: { tokens: perHour(3100) }, perKey: { rate: perHour(2) } };

  test('thousands of keys keep their use, and are moved in calls of a bounded size', async (t) => {
    async function open(keys) {
      const { startOld, startNew, redis, version } = await startDeploy(t, { perKey: KEYED.perKey }, LATEST);
      const old = startOld();
      await old('runKeys', keys);
      await old('close');
      const scriptCalls = await logScriptCalls(redis);
      const next = startNew();
      await next('stats');
      const calls = await scriptCalls();
      await redis.command('CONFIG', 'SET', 'slowlog-log-slower-than', -1);
      assert.equal(await version(), '2');
      return { next, steps: calls.length, commands: mostCommands(calls) };
    }
    const [few, many] = await Promise.all([open(1000), open(3000)]);
    assert.ok(many.steps > few.steps, `${few.steps} calls became ${many.steps}`);
    assert.ok(many.commands <= few.commands * 1.25 + 10, `${few.commands} commands became ${many.commands}`);
    await many.next('runKeys', 3000);
    await many.next('submitKeys', 3000);
    await many.next('run', 1, { key: 'fresh' });
    await assertStarted(many.next, 3001);
    assert.deepEqual(await many.next('outages'), []);
  });

  test('several new processes that open thousands of keys at once count each start once', async (t) => {
    const { startOld, startNew } = await startDeploy(t, KEYED, LATEST);
    const old = startOld();
    await old('runKeys', 3000, tokens(1));
    await old('close');
    const members = await openAtOnce(startNew, (next) => next('submitKeys', 60, tokens(1)));
    await assertStartedInAll(members, 60);
    await assertRoomFor(members[0], 40, tokens(1));
  });
});

/** Has four new processes `submit` as their first contact. */
async function openAtOnce(startNew, submit) {
  const members = range(4).map(() => startNew());
  await Promise.all(members.map(submit));
  return members;
}

async function assertStartedInAll(members, count) {
  const started = async () => (await Promise.all(members.map((member) => member('started')))).reduce((a, b) => a + b);
  await until(async () => (await started()) >= count);
  assert.equal(await started(), count);
  for (const member of members) assert.deepEqual(await member('outages'), []);
}

for (const [release, layout, extra] of [
  [FIRST, '1', {}],
  [LATEST, '1', {}],
  [LATEST, '1.1', { quotas: { tokens: perHour(1e6) }, perKey: { concurrency: 50 } }],
]) {
  describe(`the first contact with a fleet of ${release} in layout ${layout}`, suite, () => {
    const deploy = (t, options) => startDeploy(t, { ...extra, ...options }, release);
    const scopes = [['the limit', { concurrency: 3 }, undefined]];
    if (extra.perKey) scopes.push(['a key', { perKey: { concurrency: 3 } }, { key: 'busy' }]);

    for (const [scope, options, terms] of scopes) {
      test(`an old process's slots of ${scope} count, and it cannot give them back`, async (t) => {
        const { startOld, startNew } = await deploy(t, options);
        const old = startOld();
        await old('hold', 2, terms);
        await assertStarted(old, 2);
        const next = startNew();
        await next('hold', 3, terms);
        await assertStarted(next, 1);
        await old('release');
        await assertStarted(old, 2);
        await assertStarted(next, 1);
        assert.equal((await next('stats')).running, 3);
      });

      test(`an old process's slots of ${scope} are free when its lease ends`, async (t) => {
        const { startOld, startNew, read } = await deploy(t, options);
        const old = startOld({ lease: 2000 });
        await old('hold', 3, terms);
        await assertStarted(old, 3);
        const [, leaseEnd] = await read('ZRANGE', 'leases', 0, 0, 'WITHSCORES');
        const [time] = await startNew()('run', 1, { ...terms, weight: 3 });
        assert.ok(time >= Math.floor(leaseEnd), `it started ${leaseEnd - time} ms early`);
      });
    }

    const reserved = [['the rate', { rate: perHour(5) }, undefined]];
    if (extra.perKey) {
      const quotas = { tokens: perHour(100) };
      reserved.push(
        ['a quota', { quotas }, tokens(20)],
        ["a key's quota", { quotas: undefined, perKey: { quotas } }, tokens(20, 'busy')],
      );
    }
    for (const [window, options, terms] of reserved) {
      const skip = process.platform === 'win32' && 'It needs SIGSTOP';
      test(`a start that was granted and never reported counts against ${window}`, { skip }, async (t) => {
        const { startOld, startNew } = await deploy(t, { concurrency: 1, ...options });
        const [holder, frozen] = [startOld(), startOld()];
        await holder('hold', 1, terms);
        await assertStarted(holder, 1);
        await assertRoomFor(frozen, 0, terms);
        frozen.signal('SIGSTOP');
        await holder('release');
        await assertStarted(holder, 1);
        assert.equal((await holder('stats')).running, 1);
        await holder('close');

        const next = startNew();
        await next('update', { concurrency: 100 });
        await assertRoomFor(next, 3, terms);
      });
    }

    // The first release has no cooldowns on a shared limit.
    if (release !== FIRST) {
      test('a cooldown holds until it is cleared', async (t) => {
        const { startOld, startNew } = await deploy(t);
        const old = startOld();
        await old('cooldown', HOUR);
        await old('close');
        const next = startNew();
        await assertRoomFor(next, 0);
        await next('clearCooldown');
        await assertStarted(next, 1);
      });
    }

    test('several new processes at once count each old start once', async (t) => {
      const { startOld, startNew } = await deploy(t, { rate: perHour(3100) });
      const old = startOld();
      await old('run', 3000);
      await old('close');
      await assertStartedInAll(await openAtOnce(startNew, (next) => next('submit', 60)), 100);
    });

    test('old processes then see an outage that names both versions, and use their fallback', async (t) => {
      const { startOld, startNew, version } = await deploy(t, { fallbackConcurrency: 2 });
      const earlier = startOld();
      await earlier('stats');
      assert.equal(await version(), layout);
      const next = startNew();
      await next('stats');
      assert.equal(await version(), '2');

      const refusal = /layout version 2\b.* 1\b/;
      for (const old of [earlier, startOld()]) {
        await old('hold', 5);
        await assertStarted(old, 2);
        assert.match((await old('outages'))[0], refusal);
        await assert.rejects(old('stats'), refusal);
      }
      await next('run', 1);
      assert.equal(await version(), '2');
      assert.deepEqual(await next('outages'), []);
    });
  });
}
