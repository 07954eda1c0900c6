import { now } from '../clock.js';
import type { CreditHolder } from '../core/credit.js';
import { resolved } from '../core/driver.js';
import { NO_TICKET } from '../core/job.js';
import { NO_KEY } from '../core/keys.js';
import type { Run } from '../core/run.js';
import type { TicketHolder } from '../core/tickets.js';
import { afterTurn, isTurnOverdue } from '../core/turns.js';
import type { Terms } from '../options/terms.js';
import { LONGEST_FEED, type Rejection, Remaining } from '../protocol.js';
import type { Fed, Feeder, Item } from './feeder.js';

/** What an array's feeder needs of its batch besides. */
export interface FedByIndex<I> extends Fed<I> {
  /** Tells the scheduler of the batch. */
  register(hasStarted: boolean, probe: boolean): void;
}

/**
 * For an array whose items are all alike to the scheduler. One waiter stands for many of them, and each is taken by
 * index as it starts. While nothing else wants its slots, it keeps them on credit from item to item.
 */
export class ArrayFeeder<I> implements Feeder<I>, TicketHolder, CreditHolder {
  taken = 0;
  readonly isReading = false;
  isOnCredit = false;

  readonly #batch: FedByIndex<I>;
  readonly #array: readonly I[];
  /** Items that have been promised and have not started. */
  #count = 0;
  #ticket = NO_TICKET;
  #keyId = NO_KEY;
  #isRefilled = false;
  /** The array has turned out to be shorter than was promised. */
  #isCut = false;
  #hasRound = false;
  /** On credit: the slots that await their next item, and since when the batch has waited. */
  #freeSlots = 0;
  #since = NaN;

  constructor(batch: FedByIndex<I>, array: readonly I[]) {
    this.#batch = batch;
    this.#array = array;
  }

  get hasWaiting(): boolean {
    return this.#count > 0 && !this.#isCut;
  }

  /** The array loses nothing by being read, so only its next item counts. */
  waiting(): Pick<Item<I>, 'key'>[] {
    return this.hasWaiting ? [this.#batch.terms] : [];
  }

  takeWaiting(): Item<I>[] {
    return [];
  }

  refill(): void {
    const batch = this.#batch;
    if (batch.isHalted || this.#count > 0) return;
    const left = this.#left();
    if (left === 0) return;
    this.#count = Math.min(left, Math.max(0, batch.room()));
    // It has grown, and may now want more slots than it has on credit.
    if (this.isOnCredit) batch.driver.wake();
    else this.#send(this.#count < left);
  }

  /** False if it has to go through the queue. */
  takeCredit(size: number): boolean {
    const { driver, plan, terms } = this.#batch;
    const slots = Math.min(size, plan.concurrency, driver.credit.concurrency) | 0;
    if (slots === 0 || (terms.deadline < Infinity && terms.deadline <= now())) return false;
    if (!driver.credit.extend(this, terms, slots)) return false;
    this.isOnCredit = true;
    this.#count = size;
    this.#since = driver.keepsStats ? now() : 0;
    this.#addFreeSlots(slots);
    return true;
  }

  /** On credit: an item has just ended. The next starts in a later microtask, by when any other may have failed. */
  keepSlot(): void {
    this.#batch.driver.credit.adjust(-1);
    this.#addFreeSlots(1);
  }

  /** On credit: every item has started. */
  returnFreeSlots(): void {
    this.#batch.driver.credit.adjust(this.#freeSlots);
    this.#freeSlots = 0;
  }

  /** On credit: every item has ended. */
  discharge(): void {
    this.isOnCredit = false;
    this.#batch.driver.credit.discharge(this);
    this.#batch.driver.checkIdle();
  }

  open(): void {
    this.isOnCredit = false;
    this.#freeSlots = 0;
    this.#batch.register(this.taken > 0, false);
  }

  feed(): void {
    const { driver, isHalted, ticket } = this.#batch;
    if (isHalted) driver.journal.endBatch(ticket);
    else this.#send(false);
  }

  start(run: Run): void {
    const batch = this.#batch;
    const isRefilled = this.#isRefilled;
    const item = batch.isHalted ? undefined : this.#peek();
    const isLast = --this.#count === 0;
    if (batch.isHalted) run.skip();
    else
      batch.assign(run, this.taken++, item as I, batch.terms.key, batch.driver.keys?.retain(batch.terms.key) ?? NO_KEY);
    if (isLast) this.retire();
    if (batch.isHalted) return;
    run.attempt();
    if (!isLast) return;
    this.refill();
    if (isRefilled) batch.driver.send.refilled(batch.ticket);
  }

  /** One waiter stands for as many items as may start, so there is nothing to read. */
  readOn(): void {
    if (this.#isRefilled && !this.#batch.isHalted) this.#batch.driver.send.refilled(this.#batch.ticket);
  }

  /** Its items all have one key. */
  reject(rejection: Rejection): void {
    this.retire();
    this.#batch.reject(rejection);
  }

  describe(): Terms {
    return this.#batch.terms;
  }

  retire(): void {
    this.#batch.driver.tickets.free(this.#ticket);
    this.#batch.driver.keys?.release(this.#keyId);
  }

  #send(hasMore: boolean): void {
    const { driver, terms, ticket: batch } = this.#batch;
    if (this.#count === 0) return;
    this.#isRefilled = hasMore || this.#count > LONGEST_FEED;
    this.#count = Math.min(this.#count, LONGEST_FEED);
    this.#ticket = driver.issueTicket(this);
    this.#keyId = driver.keys?.retain(terms.key) ?? NO_KEY;
    const remaining = this.#isRefilled ? Remaining.Ready : Remaining.Nothing;
    if (this.taken === 0 && terms.maxWait < Infinity) driver.send.clock(now());
    if (terms.cost !== undefined) driver.send.price(driver.quotaNames().amountsOf(terms.cost));
    driver.send.feed(this.#ticket, batch, this.#count, terms.weight, this.#keyId, remaining, false);
  }

  /** With none, or if the array throws, the batch has been told. */
  #left(): number {
    try {
      const left = this.#array.length - this.taken;
      if (left > 0) return left;
      this.#isCut = true;
      this.#batch.onSourceEnd();
    } catch (error) {
      this.#batch.onSourceError(error);
    }
    return 0;
  }

  /** The next item, unless the batch halts for want of one. */
  #peek(): I | undefined {
    try {
      return this.#left() > 0 ? this.#array[this.taken] : undefined;
    } catch (error) {
      return void this.#batch.onSourceError(error);
    }
  }

  #addFreeSlots(slots: number): void {
    this.#freeSlots += slots;
    if (this.#hasRound) return;
    this.#hasRound = true;
    void resolved.then(this.#round);
  }

  /** Starts an item in each slot that was free when it began. */
  readonly #round = (): void => {
    const batch = this.#batch;
    if (!this.isOnCredit || batch.isHalted) return;
    const time = now();
    if (isTurnOverdue(time)) return afterTurn(this.#round);
    this.#hasRound = false;
    for (let slots = this.#freeSlots; slots > 0 && this.#freeSlots > 0; slots--) {
      const item = this.#peek();
      if (batch.isHalted || !this.isOnCredit) return;
      const run = batch.driver.credit.startRun();
      const isLast = --this.#count === 0;
      this.#freeSlots--;
      run.noteTimes(this.#since, time);
      batch.assign(run, this.taken++, item as I, batch.terms.key, NO_KEY);
      run.attempt();
      if (isLast) this.refill();
    }
    this.#since = time;
  };
}
