import * as timers from 'node:timers';
import { expectSkip, now } from '../../clock.js';
import { neutralScope } from './scope.js';

/** Real, unless the package was loaded under fake timers. */
const setTimeoutAtLoad = timers.setTimeout;

/** Node fires a longer timer after 1 ms. */
const LONGEST_DELAY = 2 ** 31 - 1;
/** Timers usually fire up to this much early. */
const SLACK = 2;
const ROUNDING = 1e-6;

interface Owner {
  onAlarm(time: number): void;
}

/** A timer that has been set. */
interface Timer {
  /** In a DOM test environment it is a number. */
  readonly handle: Partial<NodeJS.Timeout>;
  readonly clear: () => void;
  readonly setWith: unknown;
  /** Whether it is one of Node's own. */
  readonly isReal: boolean;
}

/** Node's timers have this property themselves, and Bun's inherit it. */
export function isRealTimer(handle: unknown): boolean {
  return '_idleTimeout' in Object(handle);
}

/**
 * A pool's one timer. Setting a timer costs several tasks' worth of time, so a real one that is too early is left to
 * fire and be set again. A fake one is kept exact, since a test may count it, clear it or run it.
 */
export class Alarm {
  at = Infinity;
  readonly #owner: WeakRef<Owner>;
  /** Only while it has work. A timer that is left over, or that only forgets keys, must keep no dropped pool alive. */
  #busyOwner: Owner | undefined;
  #timer: Timer | undefined;
  #firesAt = Infinity;
  #holdsProcess = true;

  constructor(owner: Owner) {
    this.#owner = new WeakRef(owner);
  }

  set(at: number, holdsProcess: boolean, busyOwner: Owner | undefined): void {
    const timer = this.#timer;
    this.at = at;
    this.#busyOwner = at < Infinity ? busyOwner : undefined;
    const serves = timer?.setWith === globalThis.setTimeout && (timer.isReal || at <= this.#firesAt + SLACK);
    if (!serves || at < this.#firesAt) this.#reset();
    if ((holdsProcess &&= at < Infinity) !== this.#holdsProcess) {
      this.#holdsProcess = holdsProcess;
      this.#applyHold();
    }
  }

  cancel(): void {
    this.#timer?.clear();
    this.#timer = undefined;
    this.#firesAt = Infinity;
  }

  #reset(): void {
    this.cancel();
    if (this.at < Infinity) neutralScope.runInAsyncScope(this.#arm, this, this.at, false);
  }

  #arm(at: number, isRemainder: boolean): void {
    const { setTimeout, clearTimeout } = globalThis;
    const armedAt = now();
    const armedOn = Date.now();
    const skip = expectSkip();
    const due = Math.min(at, armedAt + LONGEST_DELAY);
    const delay = Math.max(0, Math.ceil(due - armedAt - ROUNDING));
    const check = (): void => {
      if (this.#timer !== timer) return;
      if (timer.isReal && this.at > due + SLACK) return this.#reset();
      this.cancel();
      const time = now();
      const shortfall = due - time;
      if (shortfall > ROUNDING) {
        const wasEarly = timer.isReal || (time > armedAt && shortfall <= Math.max(SLACK, delay / 10));
        if (wasEarly) return this.#arm(at, true);
        // Fake timers have jumped, and `performance.now` has not.
        skip(Math.max(delay, Date.now() - armedOn));
      }
      const owner = this.at < Infinity ? (this.#busyOwner ?? this.#owner.deref()) : undefined;
      this.at = Infinity;
      owner?.onAlarm(Math.max(due, now()));
    };
    // In a microtask, so that a fake clock has finished the jump that it is making.
    const fire = (): void => void Promise.resolve().then(check);
    const handle = setTimeout(fire, delay);
    const isReal = isRealTimer(handle);
    const timer = { handle, clear: () => clearTimeout(handle), setWith: setTimeout, isReal };
    // A test will not move its clock again for a remainder.
    if (isRemainder && !isReal && setTimeout !== setTimeoutAtLoad) setTimeoutAtLoad(fire, delay);
    this.#timer = timer;
    this.#firesAt = at;
    this.#applyHold();
  }

  #applyHold(): void {
    if (this.#holdsProcess) this.#timer?.handle.ref?.();
    else this.#timer?.handle.unref?.();
  }
}
