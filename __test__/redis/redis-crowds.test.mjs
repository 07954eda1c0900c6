// No call to Redis grows with the number of members or keys, and yet none of them is left out.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { assertHeld, caughtUp, HOUR, running, runs } from '../support/both-kinds.mjs';
import { redisSuite, startFleet } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { hold, range } from '../support/pools.mjs';
import { logScriptCalls, mostCommands } from '../support/redis-usage.mjs';
import { eventually } from '../support/replication.mjs';
import { untilStats } from '../support/shared.mjs';

/** Even the few are more than two calls can tell or check, at 64 each. */
const [FEW, MANY] = [130, 260];
const SLOTS = 1000;

const key = 'tenant';
const terms = { key, cost: { tokens: 1 } };
const daily = (limit) => ({ limit, interval: 24 * HOUR });
const options = {
  concurrency: SLOTS,
  lease: HOUR,
  quotas: { tokens: daily(1e6) },
  perKey: { concurrency: SLOTS / 2, rate: daily(1e6) },
};
const suite = { ...redisSuite, concurrency: 2 };

/** Their leases differ, so each is a member of its own. They share one connection, which `kill` ends for good. */
async function joinCrowd(fleet, count) {
  const first = await fleet.joinByProxy();
  const members = [
    first,
    ...range(count - 1).map((index) => fleet.join({ url: first.proxy.url, lease: HOUR + 1 + index })),
  ];
  const each = (action) => Promise.all(members.map(action));
  await each(({ limit }) => limit.stats());
  async function kill() {
    first.proxy.drop();
    await each(({ limit }) => limit.close());
  }
  return { members, each, kill };
}

async function idleCrowd(fleet, count) {
  const crowd = await joinCrowd(fleet, count);
  await crowd.each(({ pool }) => runs(pool, terms).then(() => pool.idle()));
  return crowd;
}

const untilResting = (fleet, count) =>
  eventually(async () => (await fleet.redis.command('ZCARD', fleet.key('resting'))) >= count);

/** `blocker` takes all the slots that the crowd then waits for. */
async function waitingCrowd(fleet, count, blocker) {
  const holder = await fleet.joinByProxy();
  const task = await running(holder.pool, blocker);
  const crowd = await joinCrowd(fleet, count);
  const waiters = crowd.members.map(({ pool }) => hold(pool, terms));
  await untilStats(holder.limit, { queued: count });
  return { ...crowd, holder, task, waiters };
}

const BLOCKERS = { slots: { weight: SLOTS }, 'a key': { key, weight: SLOTS / 2 } };

const CROWDS = {
  async 'idle members'(fleet, count) {
    await idleCrowd(fleet, count);
    await untilResting(fleet, count);
  },
  async 'members that were killed after their last task'(fleet, count) {
    await (await idleCrowd(fleet, count)).kill();
  },
  async 'members that were killed at rest'(fleet, count) {
    const { kill } = await idleCrowd(fleet, count);
    await untilResting(fleet, count);
    await kill();
  },
  'members that wait for slots': (fleet, count) => waitingCrowd(fleet, count, BLOCKERS.slots),
  'members that wait for a key': (fleet, count) => waitingCrowd(fleet, count, BLOCKERS['a key']),
  async keys(fleet, count) {
    const { pool } = await fleet.joinByProxy();
    await pool.map(range(count * 8), () => {}, { key: String });
    await pool.idle();
  },
};

/** Resolves with the most commands that one call ran, for each thing that a newcomer does. */
async function commandsBeside(t, gather, count) {
  const fleet = await startFleet(t, options);
  const isFull = Boolean(await gather(fleet, count));
  await fleet.redis.command('CONFIG', 'RESETSTAT');
  let member;
  const steps = {
    joining: async () => (member = await fleet.joinByProxy()),
    'a task': () => (isFull ? assertHeld(member, terms) : runs(member.pool, terms)),
    stats: () => member.limit.stats(),
    update: () => member.limit.update({ quotas: { tokens: daily(2e6) } }),
    cooldown: () => member.limit.cooldown(HOUR),
  };
  const commands = {};
  for (const [name, step] of Object.entries(steps)) {
    const scriptCalls = await logScriptCalls(fleet.redis);
    await step();
    await caughtUp(member);
    commands[name] = mostCommands(await scriptCalls());
  }
  return { commands, readsAll: /cmdstat_hgetall/.test(await fleet.redis.command('INFO', 'commandstats')) };
}

describe('a call runs no more commands beside twice as many', suite, () => {
  for (const [crowd, gather] of Object.entries(CROWDS)) {
    test(crowd, async (t) => {
      const [few, many] = await Promise.all([FEW, MANY].map((count) => commandsBeside(t, gather, count)));
      // Work that one call leaves over may fall to any later one, so each step is held to the largest call of all.
      const most = Math.max(...Object.values(few.commands));
      for (const [step, commands] of Object.entries(many.commands)) {
        assert.ok(commands > 0 && commands <= most * 1.25 + 10, `${step}: ${most} commands became ${commands}`);
      }
      assert.equal(many.readsAll, false, 'HGETALL is one command, but its work grows with the hash');
    });
  }
});

describe('among more members than one call can reach', suite, () => {
  const untilAllStart = (waiters) => until(() => waiters.every(({ calls }) => calls === 1));

  for (const [scope, raised] of [
    ['slots', { concurrency: 2 * SLOTS }],
    ['a key', { perKey: { concurrency: SLOTS } }],
  ]) {
    test(`the totals are exact, and an update reaches all that wait for ${scope}`, async (t) => {
      const fleet = await startFleet(t, options);
      const { holder, waiters, each } = await waitingCrowd(fleet, FEW, BLOCKERS[scope]);
      const { weight } = BLOCKERS[scope];
      async function assertTotals(expected) {
        const { members, running, queued } = await holder.limit.stats();
        assert.deepEqual({ members, running, queued }, { members: FEW + 1, ...expected });
      }
      await assertTotals({ running: weight, queued: FEW });
      await holder.limit.update(raised);
      await untilAllStart(waiters);
      await each((member) => caughtUp(member));
      await assertTotals({ running: weight + FEW, queued: 0 });
    });
  }

  test('the end of a cooldown reaches all, though the member that cleared it has gone', async (t) => {
    const fleet = await startFleet(t, options);
    const { holder, task, waiters } = await waitingCrowd(fleet, FEW, BLOCKERS.slots);
    await holder.limit.cooldown(HOUR);
    task.finish();
    await caughtUp(holder);
    assert.ok(waiters.every(({ calls }) => calls === 0));
    await holder.limit.clearCooldown();
    await holder.limit.close();
    await untilAllStart(waiters);
  });

  test('the living are counted while they rest, and the dead are not', async (t) => {
    const fleet = await startFleet(t, options);
    const [, doomed] = [await idleCrowd(fleet, FEW), await idleCrowd(fleet, FEW)];
    await untilResting(fleet, 2 * FEW);
    const { limit } = await fleet.joinByProxy();
    assert.equal((await limit.stats()).members, 2 * FEW + 1);
    await doomed.kill();
    await untilStats(limit, { members: FEW + 1, running: 0, queued: 0 });
  });
});
