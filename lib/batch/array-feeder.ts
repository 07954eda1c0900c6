import { scheduleCall } from '../core/loop/ready.js';
import type { Run } from '../core/task/run.js';
import { LONGEST_FEED, Remaining } from '../protocol.js';
import { ReadRequest, type Fed, type Feeder, type Item } from './feeder.js';

/**
 * Feeds an array whose items are all alike to the scheduler. It is told only how many there are, and each is taken by index
 * just before its call.
 */
export class ArrayFeeder<I> implements Feeder<I> {
  taken = 0;
  readonly isReading = false;
  readonly request: ReadRequest;

  readonly #batch: Fed<I>;
  readonly #array: readonly I[];
  /** The runs that are to come for an item. */
  #promised = 0;
  /** The array has turned out to be shorter than was promised. */
  #isCut = false;

  constructor(batch: Fed<I>, array: readonly I[]) {
    this.#batch = batch;
    this.#array = array;
    this.request = new ReadRequest(batch);
  }

  get hasWaiting(): boolean {
    return this.#promised > 0 && !this.#isCut;
  }

  /** The array loses nothing by being read, so only its next item counts. */
  waiting(): Pick<Item<I>, 'key'>[] {
    return this.hasWaiting ? [this.#batch.options] : [];
  }

  takeWaiting(): Item<I>[] {
    return [];
  }

  refill(): void {
    const batch = this.#batch;
    if (batch.isHalted || (!this.request.isPending && this.#promised > 0)) return;
    const left = this.#left(this.#promised === 0) - this.#promised;
    if (batch.isHalted || !this.request.isPending) return;
    const count = Math.min(left, batch.room() - this.#promised, LONGEST_FEED);
    if (count <= 0) return this.request.decline(left > 0 ? Remaining.Later : Remaining.Nothing);
    const { weight, key, cost } = batch.options;
    const needs = { keyUpdate: undefined, amounts: cost && batch.core.quotas.amountsOf(cost) };
    this.#promised += count;
    this.request.feed(count, count < left ? Remaining.AtOnce : Remaining.Nothing, weight, key, needs);
  }

  /** A run that has kept its slot will come for another item. */
  expectRun(): void {
    this.#promised++;
  }

  prepare(run: Run): boolean {
    let item: I | undefined;
    try {
      if (this.#left(true) > 0) item = this.#array[this.taken];
    } catch (error) {
      this.#batch.onSourceError(error);
    }
    if (this.#batch.isHalted) return false;
    // The request that came while this run was on its way could not end the batch.
    if (--this.#promised === 0 && this.request.isPending) scheduleCall(() => this.refill());
    this.#batch.assign(run, this.taken++, item as I);
    return true;
  }

  /** How many items have not been taken. If the array throws, or has none and `endsWithout`, the batch is told. */
  #left(endsWithout: boolean): number {
    try {
      const left = this.#array.length - this.taken;
      if (left > 0 || !endsWithout) return left;
      this.#isCut = true;
      this.#batch.onSourceEnd();
    } catch (error) {
      this.#batch.onSourceError(error);
    }
    return 0;
  }
}
