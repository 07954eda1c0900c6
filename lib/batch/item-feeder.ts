import type { Newcomer, TaskEntry } from '../core/bridge/entries.js';
import { scheduleCall } from '../core/loop/ready.js';
import { type KeyAndCost, keyAndCostOf } from '../core/requirements.js';
import { Run } from '../core/task/run.js';
import { checkCount, checkNotAsync, checkString } from '../options/check.js';
import { checkCost } from '../options/quotas.js';
import type { CheckedOptions } from '../options/task.js';
import { type Blocker, Outcome, type Rejection, Remaining } from '../protocol.js';
import type { Cost } from '../types.js';
import { ReadRequest, type Fed, type Feeder, type Item } from './feeder.js';
import type { Reader } from './reader.js';

/** An item that has failed already waits for no key and no quota. */
const NEEDS_NOTHING: KeyAndCost = { keyUpdate: undefined, amounts: [] };

/** An item that has been read, and has not been called. */
class WaitingItem<I> implements Item<I>, Newcomer, TaskEntry {
  weight = 1;
  key: string | undefined;
  cost: Cost | undefined;
  /** What a hook threw for it. It fails when it would have been called, so that the order holds. */
  fault: { error: unknown } | undefined;

  constructor(
    private readonly batch: Fed<I>,
    private readonly feeder: { reject(item: WaitingItem<I>, rejection: Rejection): void },
    readonly index: number,
    readonly value: I,
  ) {}

  get options(): CheckedOptions {
    return { ...this.batch.options, key: this.key, weight: this.weight };
  }

  onAccept(): void {}

  /** Its batch fails, and counts it. */
  onCrash(): void {}

  onStart(id: number, submittedAt: number, deadline: number, running: number, waitedFor?: Blocker): Run {
    const run = new Run(this.batch, id, submittedAt, deadline, running, waitedFor);
    run.item = this;
    run.key = this.key;
    run.weight = this.weight;
    run.cost = this.cost;
    return run;
  }

  onReject(rejection: Rejection): void {
    scheduleCall(() => this.feeder.reject(this, rejection));
  }
}

/** Reads a source one item at a time, whenever the scheduler asks for another. */
export class ItemFeeder<I> implements Feeder<I> {
  taken = 0;
  isReading = false;
  readonly request: ReadRequest;

  readonly #batch: Fed<I>;
  readonly #reader: Reader<I>;
  /** Whether a source that fails leaves the items that it gave to be run. */
  readonly #outlastsError: boolean;
  readonly #waiting = new Set<WaitingItem<I>>();
  /** Tells the batch how the source ended, once every item has been called. */
  #ending: (() => void) | undefined;

  constructor(batch: Fed<I>, reader: Reader<I>, outlastsError: boolean) {
    this.#batch = batch;
    this.#reader = reader;
    this.#outlastsError = outlastsError;
    this.request = new ReadRequest(batch);
  }

  get hasWaiting(): boolean {
    return this.#waiting.size > 0;
  }

  waiting(): Iterable<Item<I>> {
    return [...this.#waiting];
  }

  takeWaiting(): Item<I>[] {
    const items = [...this.#waiting];
    this.#waiting.clear();
    return items;
  }

  refill(): void {
    const batch = this.#batch;
    if (batch.isHalted || this.isReading) return;
    if (this.#ending !== undefined) return void (this.hasWaiting || this.#ending());
    if (!this.request.isPending) return;
    if (batch.room() > 0) batch.runInAsyncScope(this.#read, this);
    else this.request.decline(Remaining.Later);
  }

  prepare(run: Run): boolean {
    const item = run.item as WaitingItem<I>;
    this.#waiting.delete(item);
    this.#batch.assign(run, item.index, item.value);
    if (this.#ending !== undefined && !this.hasWaiting) scheduleCall(() => this.refill());
    if (item.fault !== undefined) run.cutShort(item.fault.error, Outcome.Failed);
    return true;
  }

  /** Ends an item that was refused for its own key. */
  reject(item: WaitingItem<I>, rejection: Rejection): void {
    if (this.#batch.isHalted) return;
    this.#waiting.delete(item);
    this.#batch.rejectItem(item, rejection);
    this.refill();
  }

  #read(): void {
    this.isReading = true;
    if (this.#reader.isAsync) return void this.#reader.nextAsync().then(this.#onStep, this.#onError);
    let step: IteratorResult<I, unknown>;
    try {
      step = this.#reader.next();
    } catch (error) {
      return this.#onError(error);
    }
    this.#onStep(step);
  }

  readonly #onStep = (step: IteratorResult<I, unknown>): void => {
    if (!step.done) this.#take(step.value);
    this.isReading = false;
    if (step.done) this.#end(() => this.#batch.onSourceEnd(), true);
    // The source itself may have stopped the batch.
    this.#batch.onReadEnd();
  };

  readonly #onError = (error: unknown): void => {
    this.isReading = false;
    this.#end(() => this.#batch.onSourceError(error), this.#outlastsError);
    this.#batch.onReadEnd();
  };

  #end(ending: () => void, waits: boolean): void {
    this.#ending = ending;
    if (waits && this.hasWaiting) this.request.decline(Remaining.Nothing);
    else ending();
  }

  #take(value: I): void {
    const batch = this.#batch;
    const item = new WaitingItem(batch, this, this.taken++, value);
    const needs = batch.isHalted ? NEEDS_NOTHING : this.#describe(item);
    this.#waiting.add(item);
    const remaining = this.#reader.isAsync ? Remaining.Later : Remaining.AtOnce;
    this.request.feed(1, remaining, item.weight, item.fault === undefined ? item.key : undefined, needs, item);
  }

  /** Calls the user's hooks, any of which may stop the batch. */
  #describe(item: WaitingItem<I>): KeyAndCost {
    const { core, plan, options } = this.#batch;
    const { weightOf, keyOf, costOf } = plan;
    const value = item.value as never;
    try {
      const weight = weightOf
        ? checkCount('weight', checkNotAsync('weight', 'a number', weightOf(value)))
        : options.weight;
      const key = keyOf ? checkString('key', checkNotAsync('key', 'a string', keyOf(value))) : options.key;
      const cost = costOf ? checkCost(checkNotAsync('cost', 'amounts', costOf(value))) : options.cost;
      item.key = key;
      const needs = this.#batch.isHalted ? NEEDS_NOTHING : keyAndCostOf(core, key, cost);
      item.weight = weight;
      item.cost = cost;
      return needs;
    } catch (error) {
      item.fault = { error };
      return NEEDS_NOTHING;
    }
  }
}
