import { now } from '../clock.js';
import { NO_TICKET } from '../core/job.js';
import { NO_KEY } from '../core/keys.js';
import { retainKey } from '../core/requirements.js';
import type { Run } from '../core/run.js';
import type { TicketHolder } from '../core/tickets.js';
import { checkNotAsync, checkString, checkWeight } from '../options/check.js';
import { checkCost } from '../options/quotas.js';
import type { Terms } from '../options/terms.js';
import { Outcome, type Rejection, Remaining } from '../protocol.js';
import type { Cost } from '../types.js';
import type { Fed, Feeder, Item } from './feeder.js';
import type { Reader } from './reader.js';

/** An item that has been read, and has not started. */
class Waiter<I> implements Item<I>, TicketHolder {
  ticket = NO_TICKET;
  weight = 1;
  key: string | undefined;
  keyId = NO_KEY;
  cost: Cost | undefined;
  /** What a hook threw for it. It fails when it would have started, so that the order holds. */
  fault: { error: unknown } | undefined;
  /** The next item of its key, which the scheduler is not told of yet. */
  behind: Waiter<I> | undefined;
  /** It counts as read ahead. */
  isAhead = true;

  constructor(
    private readonly feeder: ItemFeeder<I>,
    readonly index: number,
    readonly value: I,
  ) {}

  start(run: Run): void {
    this.feeder.start(this, run);
  }

  readOn(awaitsPermit: boolean): void {
    this.feeder.readOn(this, awaitsPermit);
  }

  reject(rejection: Rejection): void {
    this.feeder.reject(this, rejection);
  }

  describe(): Terms {
    return { ...this.feeder.terms, key: this.key, weight: this.weight };
  }

  retire(): void {
    this.feeder.retire(this);
  }
}

/**
 * For a source that is read one item at a time. It reads the next when the last has started, or when the scheduler
 * says that the last holds nothing up. Only the first item of each key stands in the queue, so that other tasks of
 * that key do not wait for the whole batch.
 */
export class ItemFeeder<I> implements Feeder<I> {
  taken = 0;
  isReading = false;

  readonly #batch: Fed<I>;
  readonly #reader: Reader<I>;
  /** The most items to read ahead. */
  readonly #reach: number;
  /** Whether a source that fails leaves the items that it gave to be run. */
  readonly #outlastsError: boolean;
  readonly #waiters = new Set<Waiter<I>>();
  /** By the id of the key. */
  readonly #lastOfKey = new Map<number, Waiter<I>>();
  #ahead = 0;
  /** The item that reading waits for. */
  #front: Waiter<I> | undefined;
  /** Tells the batch how the source ended, once every item has started. */
  #ending: (() => void) | undefined;

  constructor(batch: Fed<I>, reader: Reader<I>, reach: number, outlastsError: boolean) {
    this.#batch = batch;
    this.#reader = reader;
    this.#reach = reach;
    this.#outlastsError = outlastsError;
  }

  get terms(): Terms {
    return this.#batch.terms;
  }

  get hasWaiting(): boolean {
    return this.#waiters.size > 0;
  }

  waiting(): Iterable<Item<I>> {
    return [...this.#waiters];
  }

  takeWaiting(): Item<I>[] {
    const items = [...this.#waiters];
    this.#waiters.clear();
    return items;
  }

  refill(): void {
    if (this.#ending === undefined && this.#mayRead()) this.#batch.runInAsyncScope(this.#readAll, this);
  }

  start(waiter: Waiter<I>, run: Run): void {
    const batch = this.#batch;
    if (batch.isHalted) {
      run.skip();
      return this.retire(waiter);
    }
    batch.driver.tickets.free(waiter.ticket);
    this.#waiters.delete(waiter);
    this.#pass(waiter);
    batch.assign(run, waiter.index, waiter.value, waiter.key, waiter.keyId);
    run.cost = waiter.cost;
    if (waiter.fault === undefined) run.attempt();
    else run.cutShort(waiter.fault.error, Outcome.Failed);
    this.#goOn();
  }

  /** For its key. If all the items have that key, the batch ends. */
  reject(waiter: Waiter<I>, rejection: Rejection): void {
    const batch = this.#batch;
    if (batch.isHalted || batch.plan.keyOf === undefined) {
      this.retire(waiter);
      return batch.reject(rejection);
    }
    batch.driver.tickets.free(waiter.ticket);
    this.#waiters.delete(waiter);
    this.#pass(waiter);
    batch.driver.keys?.release(waiter.keyId);
    batch.rejectItem(waiter, rejection);
    this.#goOn();
  }

  readOn(waiter: Waiter<I>, awaitsPermit: boolean): void {
    if (this.#batch.isHalted) return;
    if (awaitsPermit) this.#pass(waiter);
    else if (this.#front === waiter) this.#front = undefined;
    this.#answer();
  }

  /** With those behind it, which have no tickets. */
  retire(waiter: Waiter<I>): void {
    const { tickets, keys } = this.#batch.driver;
    tickets.free(waiter.ticket);
    for (let each: Waiter<I> | undefined = waiter; each !== undefined; each = each.behind) keys?.release(each.keyId);
  }

  /** Whether the next item may be at hand when one starts. */
  get #isReady(): boolean {
    return !this.#reader.isAsync || this.#reach > 1;
  }

  /** An item no longer waits. */
  #goOn(): void {
    if (!this.hasWaiting && !this.#batch.isHalted) this.#ending?.();
    this.#answer();
  }

  /** The scheduler holds lower priorities back until it has the answer. */
  #answer(): void {
    const batch = this.#batch;
    this.refill();
    if (this.#isReady && !batch.isHalted) batch.driver.send.refilled(batch.ticket);
  }

  /** It no longer holds up the source, or the next item of its key. */
  #pass(waiter: Waiter<I>): void {
    if (!waiter.isAhead) return;
    const { behind } = waiter;
    waiter.isAhead = false;
    waiter.behind = undefined;
    this.#ahead--;
    if (this.#front === waiter) this.#front = undefined;
    if (behind !== undefined) this.#feed(behind, false);
    else if (this.#reach > 1) this.#lastOfKey.delete(waiter.keyId);
  }

  #mayRead(): boolean {
    const isFree = !this.isReading && this.#front === undefined && this.#ahead < this.#reach;
    return isFree && !this.#batch.isHalted && this.#batch.room() > 0;
  }

  #readAll(): void {
    do {
      this.isReading = true;
      if (this.#reader.isAsync) return void this.#reader.nextAsync().then(this.#onAsyncStep, this.#onError);
      let step: IteratorResult<I, unknown>;
      try {
        step = this.#reader.next();
      } catch (error) {
        return this.#onError(error);
      }
      this.#onStep(step);
    } while (this.#ending === undefined && this.#mayRead());
  }

  readonly #onAsyncStep = (step: IteratorResult<I, unknown>): void => {
    this.#onStep(step);
    this.refill();
  };

  #onStep(step: IteratorResult<I, unknown>): void {
    if (!step.done) this.#take(step.value);
    this.isReading = false;
    if (step.done) this.#end(() => this.#batch.onSourceEnd(), true);
    // The source itself may have stopped the batch.
    this.#batch.onRead();
  }

  readonly #onError = (error: unknown): void => {
    this.isReading = false;
    this.#end(() => this.#batch.onSourceError(error), this.#outlastsError);
    this.#batch.onRead();
  };

  #end(ending: () => void, waits: boolean): void {
    this.#ending = ending;
    if (!waits || !this.hasWaiting) ending();
  }

  #take(value: I): void {
    const batch = this.#batch;
    const waiter = new Waiter(this, this.taken++, value);
    if (!batch.isHalted) this.#describe(waiter);
    this.#waiters.add(waiter);
    // A hook may have stopped the batch.
    if (batch.isHalted) return batch.driver.keys?.release(waiter.keyId);
    this.#ahead++;
    const last = this.#lastOfKey.get(waiter.keyId);
    if (this.#reach > 1) this.#lastOfKey.set(waiter.keyId, waiter);
    if (last !== undefined) last.behind = waiter;
    else this.#feed((this.#front = waiter), this.#reach > 1);
  }

  #describe(waiter: Waiter<I>): void {
    const { driver, plan } = this.#batch;
    const { weightOf, keyOf, costOf, terms } = plan;
    const item = waiter.value as never;
    try {
      const weight = weightOf ? checkWeight(checkNotAsync('weight', 'a number', weightOf(item))) : terms.weight;
      const key = keyOf ? checkString('key', checkNotAsync('key', 'a string', keyOf(item))) : terms.key;
      const cost = costOf ? checkCost(checkNotAsync('cost', 'amounts', costOf(item))) : terms.cost;
      waiter.key = key;
      if (this.#batch.isHalted) return;
      waiter.keyId = retainKey(driver, key, cost);
      waiter.weight = weight;
      waiter.cost = cost;
    } catch (error) {
      waiter.fault = { error };
    }
  }

  #feed(waiter: Waiter<I>, looksPast: boolean): void {
    const { driver, terms, ticket: batch } = this.#batch;
    const remaining = this.#isReady ? Remaining.Ready : Remaining.Later;
    if (waiter.index === 0 && terms.maxWait < Infinity) driver.send.clock(now());
    waiter.ticket = driver.issueTicket(waiter);
    // An item that has failed already waits for no quota.
    if (waiter.fault !== undefined) driver.send.price([]);
    else if (waiter.cost !== undefined) driver.send.price(driver.quotaNames().amountsOf(waiter.cost));
    driver.send.feed(waiter.ticket, batch, 1, waiter.weight, waiter.keyId, remaining, looksPast);
  }
}
