// Fake timers, with what the library lacks: time that passes while no timer fires, and Node's shortest delay.
// Its `install` is not used, because that would restart `performance.now` from 0.
import { createClock } from '@sinonjs/fake-timers';

const LONGEST_NODE_TIMER = 2 ** 31 - 1;

/** Replaces `performance.now`, `Date.now`, `setTimeout` and `clearTimeout` until `restore`. */
export class FakeTime {
  #real = { setTimeout, clearTimeout, dateNow: Date.now, now: performance.now };
  /** Its `now` falls behind `elapsed` in `block`, and catches up as timers fire. */
  #clock = createClock(0);
  #ownTimers = new WeakSet();
  #blockedUntil = 0;
  #epoch = Date.UTC(2030, 0, 1);

  /** `origin` is the first reading of `performance.now`. */
  constructor(origin) {
    performance.now = () => origin + this.elapsed;
    Date.now = () => this.#epoch + this.elapsed;
    globalThis.setTimeout = (callback, delay, ...args) => {
      // As in Node, a delay out of range means 1 ms.
      const wait = delay >= 1 && delay <= LONGEST_NODE_TIMER ? Math.trunc(delay) : 1;
      const timer = this.#setTimerAt(this.elapsed + wait, () => callback(...args));
      this.#ownTimers.add(timer);
      return timer;
    };
    globalThis.clearTimeout = (timer) => (this.#ownTimers.has(timer) ? this.#clock : this.#real).clearTimeout(timer);
  }

  /** Milliseconds since it was made. */
  get elapsed() {
    return Math.max(this.#clock.now, this.#blockedUntil);
  }

  get pendingTimers() {
    return this.#clock.countTimers();
  }

  /** Moves time on with no timer firing, as synchronous work does. */
  block(ms) {
    this.#blockedUntil = this.elapsed + ms;
  }

  /** Moves `Date.now` alone, as setting the system clock does. */
  jumpWallClock(ms) {
    this.#epoch += ms;
  }

  /** Fires the first timer that is due by `end`, or moves time on to `end` and returns false. */
  fireNextBy(end) {
    // The library cannot say when its next timer is due. Among equals the newest fires last.
    let isAtEnd = false;
    const marker = this.#setTimerAt(end, () => (isAtEnd = this.#clock.now >= Math.floor(end)));
    this.#clock.next();
    this.#clock.clearTimeout(marker);
    return !isAtEnd;
  }

  restore() {
    performance.now = this.#real.now;
    Date.now = this.#real.dateNow;
    globalThis.setTimeout = this.#real.setTimeout;
    globalThis.clearTimeout = this.#real.clearTimeout;
  }

  #setTimerAt(due, callback) {
    return this.#clock.setTimeout(callback, Math.min(due - this.#clock.now, LONGEST_NODE_TIMER));
  }
}
