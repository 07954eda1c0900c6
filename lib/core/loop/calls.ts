// A task may block its thread, and a shared limit can take back only the permits that no pool has collected. So once a pool
// has collected one, the thread's other pools wait until that task has been called.
import { schedule, type Step } from './ready.js';

let waiting: Step[] = [];
let next = 0;
let isCallDue = false;

const afterCall: Step = {
  isSilent: true,
  step(time) {
    isCallDue = false;
    while (!isCallDue && next < waiting.length) (waiting[next++] as Step).step(time);
    if (next === 0 || next * 2 < waiting.length) return;
    waiting = waiting.slice(next);
    next = 0;
  },
};

/** A pool may have put a task's call on the ready list. */
export function awaitCall(): void {
  isCallDue = true;
  schedule(afterCall);
}

/** Returns whether the step has to wait. If so, it runs again when its turn comes. */
export function waitsForCall(step: Step): boolean {
  if (isCallDue) waiting.push(step);
  return isCallDue;
}
