// Members that declare one limit in different ways, as in a rolling deploy.
import assert from 'node:assert/strict';
import {
  assertHeld,
  assertTokensLeft,
  caughtUp,
  hourly,
  onBothKinds,
  running,
  runs,
  waiting,
} from '../support/both-kinds.mjs';
import { called, SHORT_LEASE } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { untilStats } from '../support/shared.mjs';

const key = 'tenant';
const costing = (tokens) => ({ key, cost: { tokens } });
const quotas = { tokens: hourly(100) };

const SCOPES = [
  ['the limit', (quotas) => ({ quotas }), undefined],
  ['a key', (quotas) => ({ perKey: { concurrency: 50, quotas } }), { key }],
];

// Tests run side by side, so one listener serves the whole file.
const warnings = [];
process.removeAllListeners('warning').on('warning', ({ code }) => warnings.push(code));
const disagreements = () => warnings.filter((code) => code === 'SPILLWAY_MEMBERS_DISAGREE').length;

// Each of these suites has one test, so no other can cause its warning.
for (const [scope, declaring] of SCOPES) {
  onBothKinds(`a disagreement on a quota of ${scope}`, (test) => {
    test('brings a warning, but not one for each task', declaring(quotas), async ({ a, b, join }) => {
      const before = disagreements();
      await runs(a.pool, costing(1));
      await caughtUp(a, b);
      assert.equal(disagreements(), before);

      await caughtUp(await join(declaring({ words: hourly(100) })), a, b);
      for (const { pool } of [a, b]) await runs(pool, costing(1));
      await until(() => disagreements() > before);
      await caughtUp(a, b);
      const after = disagreements();
      for (const { pool } of [a, b, a, b]) await runs(pool, costing(1));
      await caughtUp(a, b);
      assert.equal(disagreements(), after);
    });
  });
}

for (const [scope, declaring, which] of SCOPES) {
  for (const [change, newer] of Object.entries({ renames: { words: hourly(100) }, 'leaves out': undefined })) {
    onBothKinds(`a newcomer that ${change} a quota of ${scope}`, (define) => {
      /** Member `a` has spent 30 before the newcomer joins. After `leave`, the first declaration is in force again. */
      const test = (title, body) =>
        define(title, declaring(quotas), async ({ a, b, join }) => {
          const earlier = await running(a.pool, costing(30));
          await caughtUp(a);
          const newcomer = await join({ concurrency: 99, ...declaring(newer) });
          await caughtUp(newcomer, a, b);
          async function leave() {
            await caughtUp(a, b);
            await newcomer.limit.close();
            await untilStats(a.limit, { concurrency: 100 });
            await caughtUp(a, b);
          }
          await body({ a, b, earlier, newcomer, leave });
        });

      test('leaves the others serving, and what they spend is counted', async ({ a, b, leave }) => {
        await runs(b.pool, costing(20));
        await a.pool.run(({ charge }) => charge({ tokens: 5 }), costing(40));
        await leave();
        await assertTokensLeft(b, 45, { key });
      });

      test('lifts the quota only while it is there', async ({ a, b, leave }) => {
        for (const { pool } of [a, b]) await runs(pool, costing(60));
        await leave();
        assert.equal((await b.limit.remaining(which)).quotas.tokens.remaining, 0);
        await assertHeld(b, costing(1));
      });

      test('does not lose the refund of a task that began before it came', async ({ b, earlier, leave }) => {
        earlier.context.charge({ tokens: 10 });
        await leave();
        await assertTokensLeft(b, 90, { key });
      });

      if (!newer) return;
      test('is bound by its own quota', async ({ newcomer }) => {
        await runs(newcomer.pool, { key, cost: { words: 100 } });
        await assertHeld(newcomer, { key, cost: { words: 1 } });
      });
    });
  }
}

onBothKinds('a declaration that no live member makes', (define) => {
  /** Peers declare 20, and `staying` declares 5. The peer comes last, so its declaration is in force. */
  const test = (title, body) =>
    define(title, { concurrency: 20 }, async ({ a, b, join, startPeer }) => {
      for (const { limit } of [a, b]) await limit.close();
      const staying = await join({ concurrency: 5 });
      async function inForce(member) {
        await untilStats(staying.limit, { concurrency: 20 });
        return member;
      }
      async function addPeer() {
        const peer = startPeer({ lease: SHORT_LEASE });
        await peer.ask('stats');
        return inForce({ ask: peer.ask, kill: peer.kill ?? (() => peer.worker.terminate()) });
      }
      await body({ staying, join, addPeer, addHandle: async () => inForce(await join()) });
    });

  async function assertSlots(member, concurrency) {
    await untilStats(member.limit, { concurrency, running: 0 });
    await running(member.pool, { weight: concurrency });
    await assertHeld(member);
  }

  for (const state of ['idle', 'busy']) {
    test(`gives way when its last member closes while ${state}`, async ({ staying, addHandle }) => {
      const leaving = await addHandle();
      if (state === 'busy') await running(leaving.pool);
      await leaving.limit.close();
      await assertSlots(staying, 5);
    });

    test(`gives way when its last member is killed while ${state}`, async ({ staying, addPeer }) => {
      const peer = await addPeer();
      if (state === 'busy') await peer.ask('hold');
      await peer.kill();
      await assertSlots(staying, 5);
    });
  }

  test('stays while another member makes it', async ({ staying, addHandle }) => {
    const [first, second] = [await addHandle(), await addHandle()];
    await second.limit.close();
    await caughtUp(staying);
    assert.equal((await staying.limit.stats()).concurrency, 20);
    await first.limit.close();
    await assertSlots(staying, 5);
  });

  test('gives way again, until it is that of a live member', async ({ staying, join, addHandle }) => {
    const other = await join({ concurrency: 8 });
    await (await addHandle()).limit.close();
    await untilStats(other.limit, { concurrency: 8 });
    await other.limit.close();
    await assertSlots(staying, 5);
  });

  test('lets a waiter start when it gives way to a higher limit', async ({ staying, join }) => {
    const strict = await join({ concurrency: 1 });
    await caughtUp(staying);
    await running(staying.pool);
    const waiter = await waiting(staying);
    await strict.limit.close();
    await called(waiter);
  });

  for (const updater of ['staying', 'leaving']) {
    test(`leaves an update that the ${updater} member made under it`, async ({ staying, addHandle }) => {
      const leaving = await addHandle();
      await { staying, leaving }[updater].limit.update({ concurrency: 7 });
      await leaving.limit.close();
      await caughtUp(staying);
      await assertSlots(staying, 7);
    });
  }

  test('brings back an update that was made before it', async ({ staying, addHandle }) => {
    await staying.limit.update({ concurrency: 7 });
    await (await addHandle()).limit.close();
    await assertSlots(staying, 7);
  });

  test('gives way in what an update did not name', async ({ staying, addHandle }) => {
    const leaving = await addHandle();
    await leaving.limit.update({ quotas });
    await leaving.limit.close();
    await untilStats(staying.limit, { concurrency: 5 });
    await running(staying.pool, { cost: { tokens: 40 } });
    await assertTokensLeft(staying, 60);
  });
});
