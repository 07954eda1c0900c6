// Plays the callers of one drill. It uses only `performance.now` and `setTimeout`, so it runs in virtual time too.
import { arrivalsOf } from './arrivals.mjs';
import { conditionsAt, LAST_ARRIVAL, PATIENCE, SLOTS } from './drills.mjs';

/** When the last caller has had its answer or given up on its first send. */
export const DURATION = LAST_ARRIVAL + PATIENCE;

/** Cold code and new connections would overload the opening calm. */
export async function warmUp(submit, callDownstream) {
  const quickCall = () =>
    submit(() => callDownstream({ workers: SLOTS, callMs: 1 }), { priority: 1, patience: 10_000 });
  // A cold call may outlast the pool's own time limit.
  for (let round = 0; round < 100; round++) await Promise.allSettled(Array.from({ length: SLOTS }, quickCall));
}

/**
 * Resolves with every send, the most that the limiter held at once, and the most that it let run. A send has `sentAt`,
 * `isFlood` and `isInTime`; `settledAt` once the limiter has settled it; and `workMs` if that was with an answer, or
 * else the error's `code`.
 */
export async function play(drill, { submit, callDownstream, seed }) {
  const arrivals = arrivalsOf(drill, seed);
  const origin = performance.now();
  const now = () => performance.now() - origin;
  const sleepUntil = (time) => new Promise((resolve) => setTimeout(resolve, Math.max(0, Math.ceil(time - now()))));
  const sends = [];
  const faults = [];
  const held = { current: 0, peak: 0 };
  const running = { current: 0, peak: 0 };
  const raise = (gauge) => (gauge.peak = Math.max(gauge.peak, ++gauge.current));

  async function task(context) {
    const time = now();
    raise(running);
    try {
      return await callDownstream(conditionsAt(drill, time), { time, context });
    } catch (error) {
      // Only an outage makes the downstream fail, so this must not pass for a refusal.
      if (drill.trouble.outage === undefined) faults.push(error);
      throw error;
    } finally {
      running.current--;
    }
  }

  function send(sentAt, isFlood, resendsLeft) {
    const record = { sentAt, isFlood, isInTime: false, settledAt: undefined, workMs: undefined, code: undefined };
    const patience = sentAt + PATIENCE - now();
    let impatience = resendsLeft > 0 ? setTimeout(resend, Math.ceil(patience)) : undefined;

    function resend() {
      impatience = undefined;
      if (now() < LAST_ARRIVAL) send(now(), isFlood, resendsLeft - 1);
    }

    function settle(workMs, code) {
      held.current--;
      record.settledAt = now();
      record.workMs = workMs;
      record.code = code;
      record.isInTime = workMs !== undefined && record.settledAt - sentAt <= PATIENCE;
      if (impatience === undefined) return;
      clearTimeout(impatience);
      if (!record.isInTime) resend();
    }

    sends.push(record);
    raise(held);
    submit(task, { priority: isFlood ? 0 : 1, patience }).then(settle, (error) => settle(undefined, error.code));
  }

  for (const { time, isFlood } of arrivals) {
    while (now() < time) await sleepUntil(time);
    // Patience runs from when the call was due, so a busy event loop cannot hide its delay.
    send(time, isFlood, drill.resends);
  }
  await sleepUntil(DURATION);
  if (faults.length > 0) throw faults[0];
  return { sends, mostHeld: held.peak, mostRunning: running.peak };
}
