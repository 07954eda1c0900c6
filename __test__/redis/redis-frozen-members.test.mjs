// A member gets nothing but in the answer to its own call, so one that cannot call takes nothing from the others.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { describe, test } from 'node:test';
import { assertHeld, assertTokensLeft, caughtUp, HOUR, hourly, running } from '../support/both-kinds.mjs';
import { called, redisSuite, startFleet } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { hold, range } from '../support/pools.mjs';
import { untilStats } from '../support/shared.mjs';

const key = 'tenant';
const costing = (tokens) => ({ key, cost: { tokens } });

/** Each starts a member that runs 3 tasks. `wait` gives it 20 more, and `stop` keeps it from calling until `resume`. */
const ABSENCES = {
  async frozen(fleet, terms) {
    const { ask, child } = fleet.startProcess();
    await Promise.all(range(3).map(() => ask('hold', terms)));
    return {
      wait: (priority) => ask('submit', 20, { ...terms, priority }).then(() => ask('stats')),
      // Its other threads run on until one of them has taken the signal.
      stop: () =>
        child.kill('SIGSTOP') && until(() => execFileSync('ps', ['-o', 'stat=', '-p', child.pid]).includes('T')),
      resume: () => child.kill('SIGCONT'),
    };
  },
  async 'cut off'(fleet, terms) {
    const member = await fleet.joinByProxy();
    await Promise.all(range(3).map(() => running(member.pool, terms)));
    return {
      wait(priority) {
        range(20).forEach(() => hold(member.pool, { ...terms, priority }));
        return caughtUp(member);
      },
      stop: member.proxy.swallow,
      resume() {
        member.proxy.drop();
        member.proxy.restore();
      },
    };
  },
};

for (const [absence, start] of Object.entries(ABSENCES)) {
  const skip = redisSuite.skip || (absence === 'frozen' && process.platform === 'win32' && 'It needs SIGSTOP');

  // No lease ends during a test, so nothing comes back that way.
  describe(`a waiting member that is ${absence}`, { ...redisSuite, skip }, () => {
    for (const [scope, options, terms, priority = 0] of [
      ['a plain limit', { concurrency: 10 }, {}],
      ['a plain limit, though its tasks are urgent', { concurrency: 10 }, {}, 1],
      ['a limit with a rate', { concurrency: 10, rate: hourly(1e6) }, {}],
      ['a limit with a quota', { concurrency: 10, quotas: { tokens: hourly(1e6) } }, costing(1)],
      ['a key', { concurrency: 100, perKey: { concurrency: 10 } }, { key }],
      ['a key, though its tasks are urgent', { concurrency: 100, perKey: { concurrency: 10 } }, { key }, 1],
    ]) {
      test(`keeps only the slots that it runs, of ${scope}`, async (t) => {
        const fleet = await startFleet(t, { ...options, lease: HOUR });
        const [absent, other] = [await start(fleet, terms), await fleet.joinByProxy()];
        const fill = () => Promise.all(range(7).map(() => running(other.pool, terms)));
        let tasks = await fill();
        await absent.wait(priority);
        await absent.stop();
        for (let round = 0; round < 2; round++) {
          for (const task of tasks) task.finish();
          await other.pool.idle();
          assert.equal((await other.limit.stats()).running, 3);
          tasks = await fill();
          await assertHeld(other, terms);
        }

        absent.resume();
        for (const task of tasks) task.finish();
        await other.pool.idle();
        await untilStats(other.limit, { running: 10, queued: 13 });
      });
    }

    for (const [scope, within] of [
      ['the limit', (limits) => limits],
      ['a key', (perKey) => ({ perKey })],
    ]) {
      const startWith = (t, limits) => startFleet(t, { concurrency: 100, lease: HOUR, ...within(limits) });

      test(`takes none of a refund to the quota of ${scope}`, async (t) => {
        const fleet = await startWith(t, { quotas: { tokens: hourly(100) } });
        const [absent, other] = [await start(fleet, costing(10)), await fleet.joinByProxy()];
        const task = await running(other.pool, costing(70));
        await absent.wait(0);
        await absent.stop();
        task.context.charge({ tokens: 0 });
        await caughtUp(other);
        assert.equal((await other.limit.stats()).running, 4);
        await running(other.pool, costing(30));
        await assertTokensLeft(other, 40, { key });
      });

      test(`takes none of a higher rate of ${scope}`, async (t) => {
        const fleet = await startWith(t, { rate: hourly(3) });
        const [absent, other] = [await start(fleet, { key }), await fleet.joinByProxy()];
        await absent.wait(0);
        await absent.stop();
        await other.limit.update(within({ rate: hourly(8) }));
        assert.equal((await other.limit.stats()).running, 3);
        await Promise.all(range(5).map(() => running(other.pool, { key })));
        await assertHeld(other, { key });
      });
    }
  });
}

describe('a member that waits behind absent ones', redisSuite, () => {
  for (const [scope, options] of Object.entries({
    'the limit': { concurrency: 1 },
    'a key': { concurrency: 100, perKey: { concurrency: 1 } },
  })) {
    test(`gets the slot of ${scope}, though its last holder makes no more calls`, async (t) => {
      const fleet = await startFleet(t, { ...options, lease: HOUR });
      const [holder, last, ...absent] = await Promise.all(range(5).map(() => fleet.joinByProxy()));
      const task = await running(holder.pool, { key });
      const waiters = [];
      for (const member of [...absent, last]) {
        waiters.push(hold(member.pool, { key }));
        await caughtUp(member);
      }
      for (const { proxy } of absent) proxy.swallow();
      task.finish();
      await until(() => task.status === 'fulfilled');
      await holder.limit.close();
      await called(waiters.at(-1));
      assert.equal((await last.limit.stats()).running, 1);
      for (const { proxy } of absent) proxy.drop();
    });
  }
});
