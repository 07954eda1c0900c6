// How old the work is that waits outside JavaScript, in sockets and in the kernel's list of connections.
//
// A loop that has slept had no such work. One that never sleeps may only be kept awake, so it is watched for a turn.
// A turn reads every socket that is ready, but accepts just one connection. So after a turn that accepted none, nothing
// is left that came before that turn began.
import { subscribe } from 'node:diagnostics_channel';
import { performance } from 'node:perf_hooks';
import { scheduler, setTimeout } from 'node:timers/promises';
import { neutralScope } from './scope.js';

/** Taken at load, before fake timers replace it. */
const sleep = setTimeout;
/** After so long without a newcomer, the timer stops. */
const PATIENCE = 5000;

/** One for each thread, made when a pool first needs it. */
export class EventLoop {
  static #instance: EventLoop | undefined;

  /** How old a backlog must be to be looked into. */
  #period = Infinity;
  #clearedAt = 0;
  #askedAt = 0;
  #sampledAt = 0;
  #idleTime = 0;
  #accepted = 0;
  #isSampling = false;
  #isWatching = false;

  static watch(period: number): EventLoop {
    const loop = (EventLoop.#instance ??= new EventLoop());
    loop.#period = Math.min(loop.#period, period);
    loop.backlogAge(realTime());
    return loop;
  }

  private constructor() {
    subscribe('net.server.socket', () => this.#accepted++);
  }

  backlogAge(time: number): number {
    this.#askedAt = time;
    if (!this.#isSampling) void neutralScope.runInAsyncScope(this.#keepSampling, this, time);
    else if (time - this.#clearedAt >= this.#period) this.#sample(time);
    return time - this.#clearedAt;
  }

  /** The loop tells how long it has slept, but not when. Frequent samples pin that down. */
  async #keepSampling(time: number): Promise<void> {
    this.#isSampling = true;
    this.#clearedAt = this.#sampledAt = time;
    this.#idleTime = idleTime();
    while (this.#sampledAt - this.#askedAt < PATIENCE) {
      await sleep(this.#period, undefined, { ref: false });
      this.#sample(realTime());
    }
    this.#isSampling = false;
  }

  #sample(time: number): void {
    const slept = -this.#idleTime + (this.#idleTime = idleTime());
    if (slept > 0) this.#clearedAt = Math.max(this.#clearedAt, Math.min(time, this.#sampledAt + slept));
    this.#sampledAt = time;
    if (time - this.#clearedAt >= this.#period && !this.#isWatching)
      void neutralScope.runInAsyncScope(this.#watchTurns, this);
  }

  async #watchTurns(): Promise<void> {
    this.#isWatching = true;
    await scheduler.yield();
    while (realTime() - this.#clearedAt >= this.#period) {
      const [began, accepted] = [realTime(), this.#accepted];
      await scheduler.yield();
      if (this.#accepted === accepted) this.#clearedAt = Math.max(this.#clearedAt, began);
    }
    this.#isWatching = false;
  }
}

/** Fake timers leave the uptime alone. */
export function realTime(): number {
  return process.uptime() * 1000;
}

function idleTime(): number {
  return performance.nodeTiming?.idleTime ?? 0;
}
