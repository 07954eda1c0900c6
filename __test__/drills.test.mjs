// The overload drills of `npm run drills`, in virtual time.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { arrivalsOf } from '../bench/drills/arrivals.mjs';
import { contenders, FOR_OVERLOAD, spillway } from '../bench/drills/contenders.mjs';
import { createDownstream } from '../bench/drills/downstream.mjs';
import { drills, isDuring, PLACES, SHARED_TARGET, sharedDrills, SLOTS, TROUBLE } from '../bench/drills/drills.mjs';
import { figuresOf } from '../bench/drills/figures.mjs';
import { DURATION, play } from '../bench/drills/play.mjs';
import { openReplicas } from '../bench/drills/replicas.mjs';
import { virtualClock } from './support/clock.mjs';

async function rehearse(t, id, { create }, callDownstream = createDownstream()) {
  const clock = virtualClock(t);
  const drill = drills[id] ?? sharedDrills[id];
  const submit = await create();
  const [{ sends, ...peaks }] = await Promise.all([
    play(drill, { submit, callDownstream, seed: id }),
    clock.advance(DURATION),
  ]);
  return { ...figuresOf(drill, sends), ...peaks, sends };
}

function assertBetween(value, least, most) {
  assert.ok(typeof value === 'number' && value >= least && value <= most, `expected ${least} to ${most}, got ${value}`);
}

for (const id of Object.keys(drills)) {
  test(`${id}: adaptive LIFO keeps 95% goodput within its bounds, and recovers at once`, async (t) => {
    const { goodput, recovery, mostRunning, mostHeld } = await rehearse(t, id, contenders.spillway);
    assertBetween(goodput, 0.95, 1);
    assertBetween(recovery, 0, 500);
    assert.equal(mostRunning, SLOTS);
    // A refusal is held until its promise has settled.
    assertBetween(mostHeld, SLOTS, SLOTS + PLACES + 20);
  });
}

// A shared rate is left out: it is counted on the real clock.
for (const id of ['shared-slow', 'shared-surge']) {
  test(`${id}: replicas on one process limit keep 90% goodput within it`, async (t) => {
    const create = async () => {
      const { submit, close } = await openReplicas(sharedDrills[id]);
      t.after(close);
      return submit;
    };
    const { goodput, mostRunning } = await rehearse(t, id, { create });
    assert.equal(mostRunning, SLOTS);
    assertBetween(goodput, SHARED_TARGET, 1);
  });
}

test('slow: a FIFO queue that refuses newcomers starts every task too late', async (t) => {
  assertBetween((await rehearse(t, 'slow', contenders['spillway-defaults'])).goodput, 0, 0.05);
});

// Dropping the oldest bounds a wait only while the queue is short enough to turn over within the callers' patience.
for (const [order, least, most] of [
  ['fifo', 0, 0.05],
  ['adaptive-lifo', 0.95, 1],
]) {
  test(`halved: with twice the places, '${order}' has a goodput of ${least} to ${most}`, async (t) => {
    const create = () => spillway({ ...FOR_OVERLOAD, order, maxQueue: 2 * PLACES });
    assertBetween((await rehearse(t, 'halved', { create })).goodput, least, most);
  });
}

test('an unbounded queue does not recover while callers resend', async (t) => {
  const { goodput, recovery, sends } = await rehearse(t, 'resend', contenders['p-limit']);
  assert.equal(goodput, 0);
  assert.equal(recovery, null);
  const lateInTrouble = { from: TROUBLE.to - 2000, to: TROUBLE.to };
  const resent = sends.filter(({ sentAt }) => isDuring(lateInTrouble, sentAt));
  assertBetween(resent.length / 2 / drills.resend.trouble.rate, 3.7, 4.3);
});

test('a flood takes its share of a queue without priorities', async (t) => {
  assertBetween((await rehearse(t, 'flood', contenders.cockatiel)).goodput, 0.25, 0.4);
});

test('goodput is measured against the pace that the downstream really kept', async (t) => {
  const call = createDownstream();
  const overshooting = (conditions) => call({ ...conditions, callMs: conditions.callMs + 5 });
  const { goodput, perSecond } = await rehearse(t, 'surge', contenders.spillway, overshooting);
  assertBetween(perSecond, 395, 400);
  assertBetween(goodput, 0.99, 1);
});

test('time that the downstream spends idle is lost goodput', async (t) => {
  const call = createDownstream();
  const distant = (conditions) => new Promise((resolve) => setTimeout(() => resolve(call(conditions)), 5));
  assertBetween((await rehearse(t, 'surge', contenders.spillway, distant)).goodput, 0.78, 0.81);
});

test('arrivals come at the rates of the drill', () => {
  const inTrouble = arrivalsOf(drills.flood, 1).filter(({ time }) => isDuring(TROUBLE, time));
  const seconds = (TROUBLE.to - TROUBLE.from) / 1000;
  assertBetween(inTrouble.filter(({ isFlood }) => isFlood).length / seconds, 1140, 1260);
  assertBetween(inTrouble.filter(({ isFlood }) => !isFlood).length / seconds, 370, 430);
});
