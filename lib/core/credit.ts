import type { Terms } from '../options/terms.js';
import { credit as offered } from '../protocol.js';
import type { Driver } from './driver.js';
import { Run } from './run.js';
import { KEPT_ENTRIES } from './tickets.js';

/** A batch that keeps slots on credit from item to item. */
export interface Borrower {
  /** Tells the scheduler of the batch, before its running items are adopted. */
  open(): void;
  /** And then of the items that are left. */
  feed(): void;
}

/**
 * What the scheduler has said may start without asking. A task on credit costs no crossing: it is one record in the
 * buffer when it ends. Before any command the credit ends, and the scheduler adopts what still runs on it.
 */
export class Credit {
  /** As of the latest flush. */
  concurrency = 0;
  reportsCalls = false;

  readonly #driver: Driver;
  #offeredSlots = 0;
  #slots = 0;
  #starts = 0;
  #knownRuns = 0;
  /** The first `#count` are in use, and the rest are spare. */
  readonly #runs: Run[] = [];
  #count = 0;
  #timedRuns = 0;
  #borrowers: Borrower[] = [];

  constructor(driver: Driver) {
    this.#driver = driver;
  }

  get isInUse(): boolean {
    return this.#count > 0 || this.#borrowers.length > 0;
  }

  /** Straight after an exchange, before another overwrites the offer. */
  note(): void {
    this.#offeredSlots = offered.slots;
    this.#starts = offered.starts;
    this.#knownRuns = offered.running;
    this.concurrency = offered.concurrency;
    this.reportsCalls = offered.reportsCalls;
  }

  /** Only if no command has been sent since the offer was noted. */
  accept(): void {
    this.#slots = this.#offeredSlots;
  }

  covers(terms: Terms): boolean {
    return this.#slots > 0 && this.#starts > 0 && terms.weight === 1 && (terms.key === undefined || !this.#driver.keys);
  }

  /** For a task that it `covers`. */
  spend(submittedAt: number): Run {
    this.#slots--;
    this.#starts--;
    return this.startRun(submittedAt);
  }

  /** False unless it has that many, however long the batch is. */
  lend(borrower: Borrower, terms: Terms, slots: number): boolean {
    if (!this.covers(terms) || this.#slots < slots || this.#starts < Infinity) return false;
    this.#slots -= slots;
    this.#borrowers.push(borrower);
    return true;
  }

  /** A borrower takes slots that its items have just freed, or gives them back. */
  adjust(change: number): void {
    this.#slots += change;
  }

  /** It has finished. */
  discharge(borrower: Borrower): void {
    const last = this.#borrowers.pop() as Borrower;
    if (last !== borrower) this.#borrowers[this.#borrowers.indexOf(borrower)] = last;
  }

  /** In a slot that has been taken from the credit. */
  startRun(submittedAt: number): Run {
    const run = this.#runs[this.#count] ?? (this.#runs[this.#count] = new Run(this.#driver));
    run.creditPosition = this.#count++;
    run.noteStart(submittedAt, submittedAt, this.#knownRuns + this.#count, this.concurrency);
    return run;
  }

  /** The scheduler has no timer for this run, so the pool's must ring in time for it to be adopted. */
  noteTimeLimit(at: number): void {
    this.#timedRuns++;
    this.#driver.ringBy(at);
  }

  endRun(run: Run, hadTimeLimit: boolean): void {
    const last = this.#runs[--this.#count] as Run;
    if (last !== run) {
      this.#runs[(last.creditPosition = run.creditPosition)] = last;
      this.#runs[this.#count] = run;
    }
    this.#slots++;
    if (hadTimeLimit && --this.#timedRuns === 0) this.#driver.restoreAlarm();
    if (this.#count === 0 && this.#runs.length > KEPT_ENTRIES) this.#runs.length = 0;
  }

  end(): void {
    this.#slots = 0;
    if (this.isInUse) this.#handOver();
  }

  #handOver(): void {
    const borrowers = this.#borrowers;
    const runs = this.#runs.splice(0, this.#count);
    this.#borrowers = [];
    this.#count = this.#timedRuns = 0;
    for (const borrower of borrowers) borrower.open();
    for (const run of runs) run.handOver();
    for (const borrower of borrowers) borrower.feed();
  }
}
