import type { Job } from '../core/job.js';
import type { Run } from '../core/run.js';
import type { Plan } from '../options/batch.js';
import type { Rejection } from '../protocol.js';

/** An item that was taken from the source. */
export interface Item<I> {
  readonly index: number;
  readonly value: I;
  readonly key: string | undefined;
}

/** Reads a batch's source, and tells the scheduler of the items. */
export interface Feeder<I> {
  /** The index of the next item to be taken from the source. */
  readonly taken: number;
  /** Whether the scheduler has been promised items that have not started. */
  readonly hasWaiting: boolean;
  readonly isReading: boolean;
  /** Reads on, if it may. */
  refill(): void;
  /** The items that count as tasks, though they never started. */
  waiting(): Iterable<Pick<Item<I>, 'key'>>;
  /** Hands over the items that the source has given up, and that never started. */
  takeWaiting(): Item<I>[];
}

/** What a feeder needs of its batch. */
export interface Fed<I> extends Job {
  readonly plan: Plan;
  readonly ticket: number;
  /** No further item will start. */
  readonly isHalted: boolean;
  /** How many more items may be taken from the source now. */
  room(): number;
  /** Takes the run for an item. The caller then makes the attempt. */
  assign(run: Run, index: number, item: I, key: string | undefined, keyId: number): void;
  /** Ends the whole batch. */
  reject(rejection: Rejection): void;
  /** Ends one item, which never had a slot. */
  rejectItem(item: Item<I>, rejection: Rejection): void;
  /** Every item has started. */
  onSourceEnd(): void;
  onSourceError(error: unknown): void;
  /** A read has answered, perhaps after the batch halted. */
  onRead(): void;
}
