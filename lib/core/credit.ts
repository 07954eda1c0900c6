import type { Terms } from '../options/terms.js';
import { Blocker, credit as offered } from '../protocol.js';
import type { Driver } from './driver.js';
import { Run } from './run.js';
import { KEPT_ENTRIES } from './tickets.js';

/** V8 keeps a number this small inside its object. Less credit than was offered does no harm. */
const small = (count: number): number => Math.min(count, 2 ** 30 - 1) | 0;

/** A batch that keeps slots on credit from item to item. */
export interface CreditHolder {
  /** Tells the scheduler of the batch, before its running items are adopted. */
  open(): void;
  /** And then of the items that are left. */
  feed(): void;
}

/**
 * What the scheduler has said may start without asking. A task that starts on it is one record in the buffer
 * when it ends, and so is a slot that passes to a successor. Before any command the credit ends, and the scheduler adopts what still runs on it.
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
  #offeredPlaces = 0;
  #places = 0;
  #priority = 0;
  /** Pairs of a ticket and when it was submitted. Those from `#nextSuccessor` up to `#successorsEnd` are on credit. */
  readonly #successors: number[] = [];
  #offeredSuccessorsEnd = 0;
  #nextSuccessor = 0;
  #successorsEnd = 0;
  /** The first `#count` are in use, and the rest are spare. */
  readonly #runs: Run[] = [];
  #count = 0;
  #timedRuns = 0;
  #holders: CreditHolder[] = [];

  constructor(driver: Driver) {
    this.#driver = driver;
  }

  get isInUse(): boolean {
    return this.#count > 0 || this.#holders.length > 0;
  }

  /** Straight after an exchange, before another overwrites the offer. */
  note(): void {
    this.#offeredSlots = small(offered.slots);
    this.#starts = small(offered.starts);
    this.#offeredPlaces = small(offered.places);
    this.#priority = offered.priority;
    this.#offeredSuccessorsEnd = 0;
    this.#knownRuns = offered.running;
    this.concurrency = offered.concurrency;
    this.reportsCalls = offered.reportsCalls;
  }

  noteSuccessor(ticket: number, submittedAt: number): void {
    this.#successors[this.#offeredSuccessorsEnd++] = ticket;
    this.#successors[this.#offeredSuccessorsEnd++] = submittedAt;
  }

  /** Only if no command has been sent since the offer was noted. */
  accept(withPlaces: boolean): void {
    this.#slots = this.#offeredSlots;
    this.#places = withPlaces ? this.#offeredPlaces : 0;
    this.#nextSuccessor = 0;
    this.#successorsEnd = this.#offeredSuccessorsEnd;
  }

  covers(terms: Terms): boolean {
    return this.#slots > 0 && this.#starts > 0 && this.#isPlain(terms);
  }

  /** Whether a task may join the queue with no flush to follow. */
  takePlace(terms: Terms): boolean {
    const fits = this.#places > 0 && terms.priority <= this.#priority && this.#isPlain(terms);
    if (fits) this.#places--;
    return fits;
  }

  /** Whether the scheduler has said who follows a task of these terms. */
  hasSuccessorFor(terms: Terms): boolean {
    return this.#nextSuccessor < this.#successorsEnd && this.#isPlain(terms);
  }

  /** Readies the run for that successor, and returns its ticket. */
  takeSuccessor(run: Run, time: number): number {
    const at = this.#nextSuccessor;
    this.#nextSuccessor = at + 2;
    run.noteStart(this.#successors[at + 1] as number, time, this.#knownRuns, this.concurrency, Blocker.Concurrency);
    return (this.#successors[at] as number) | 0;
  }

  /** For a task that it `covers`. */
  spend(): Run {
    this.#slots--;
    if (this.reportsCalls) this.#starts--;
    return this.startRun();
  }

  /** False unless it has that many, however long the batch is. */
  extend(holder: CreditHolder, terms: Terms, slots: number): boolean {
    if (!this.covers(terms) || this.#slots < slots || this.reportsCalls) return false;
    this.#slots -= slots;
    this.#holders.push(holder);
    return true;
  }

  /** A holder takes slots that its items have just freed, or gives them back. */
  adjust(change: number): void {
    this.#slots += change;
  }

  /** It has finished. */
  discharge(holder: CreditHolder): void {
    const last = this.#holders.pop() as CreditHolder;
    if (last !== holder) this.#holders[this.#holders.indexOf(holder)] = last;
  }

  /** In a slot that has been taken from the credit. */
  startRun(): Run {
    const run = this.#runs[this.#count] ?? (this.#runs[this.#count] = new Run(this.#driver));
    run.creditPosition = this.#count++;
    run.running = this.#knownRuns + this.#count;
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
    this.#slots = this.#places = this.#successorsEnd = 0;
    if (this.isInUse) this.#handOver();
  }

  #isPlain(terms: Terms): boolean {
    return (
      terms.weight === 1 && terms.cost === undefined && (terms.key === undefined || this.#driver.keys === undefined)
    );
  }

  #handOver(): void {
    const holders = this.#holders;
    const runs = this.#runs.splice(0, this.#count);
    this.#holders = [];
    this.#count = this.#timedRuns = 0;
    for (const holder of holders) holder.open();
    for (const run of runs) run.handOver();
    for (const holder of holders) holder.feed();
  }
}
