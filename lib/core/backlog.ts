import type { Commands } from '../protocol.js';
import { EventLoop, realTime } from './event-loop.js';

/** The scheduler hears of newcomers from this share of the limit on, so that it knows their priorities in time. */
const WARNING = 0.25;
const LONGEST_PERIOD = 1000;

/** A pool's `maxEventLoopBusy`. */
export class BacklogLimit {
  readonly #limit: number;
  readonly #loop: EventLoop;

  constructor(limit: number) {
    this.#limit = limit;
    this.#loop = EventLoop.watch(Math.min(Math.max(1, limit * WARNING), LONGEST_PERIOD));
  }

  /** True if the scheduler has to hear of the backlog. */
  noteNewcomer(): boolean {
    return this.#loop.noteNewcomer(realTime()) >= this.#limit * WARNING;
  }

  get isExceeded(): boolean {
    return this.#loop.backlogAge(realTime()) >= this.#limit;
  }

  /** For the submission that comes next. */
  report(commands: Commands): void {
    const at = realTime();
    commands.busy({ at, age: this.#loop.backlogAge(at), limit: this.#limit });
  }
}
