import { now } from '../clock.js';
import { type Newcomer, NO_ID, type TaskEntry } from '../core/bridge/entries.js';
import { NO_KEY } from '../core/names/keys.js';
import type { KeyAndCost } from '../core/requirements.js';
import type { Job, Run } from '../core/task/run.js';
import type { Plan } from '../options/batch.js';
import { type Rejection, Remaining } from '../protocol.js';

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
  /** Whether the scheduler has been told of items that have not been called. */
  readonly hasWaiting: boolean;
  readonly isReading: boolean;
  readonly request: ReadRequest;
  /** Reads on, if the scheduler wants an item and the batch has room for one. */
  refill(): void;
  /** Gives a run its item. Returns false if there is none left. */
  prepare(run: Run): boolean;
  /** The items that count as tasks, though they never started. */
  waiting(): Iterable<Pick<Item<I>, 'key'>>;
  /** Hands over the items that the source has given up, and that never started. */
  takeWaiting(): Item<I>[];
}

/** What a feeder needs of its batch. */
export interface Fed<I> extends Job {
  readonly plan: Plan;
  /** `NO_ID` once the scheduler will start no further item. */
  readonly id: number;
  /** No further item will be called. */
  readonly isHalted: boolean;
  /** How many more items may be taken from the source now. */
  room(): number;
  /** The run is to call this item. */
  assign(run: Run, index: number, item: I): void;
  /** Ends one item, which never had a slot. */
  rejectItem(item: Item<I>, rejection: Rejection): void;
  /** Every item has started. */
  onSourceEnd(): void;
  onSourceError(error: unknown): void;
  /** A read has answered, perhaps after the batch halted. */
  onReadEnd(): void;
}

/** The scheduler's request for a batch's next item, and the answers to it. */
export class ReadRequest {
  /** The first item needs no request. */
  isPending = true;
  /** The last answer promised another item at once, so lower priorities wait until the next. */
  #isAwaited = false;

  constructor(private readonly batch: Pick<Fed<unknown>, 'core' | 'id'>) {}

  /** Answers with `count` items that are alike, or with the one item that has an `entry`. */
  feed(
    count: number,
    remaining: Remaining,
    weight: number,
    key: string | undefined,
    needs: KeyAndCost,
    entry?: Newcomer & TaskEntry,
  ): void {
    const { core, id } = this.batch;
    if (id === NO_ID) return;
    this.isPending = false;
    this.#isAwaited = remaining === Remaining.AtOnce;
    const send = entry === undefined ? core.bridge.send : core.bridge.sendTask(entry);
    const keyId = core.keys?.intern(key) ?? NO_KEY;
    const keyUpdate = core.keys?.ifNew(keyId, needs.keyUpdate);
    send.feed(now(), id, count, entry === undefined, remaining, weight, keyId, needs.amounts, keyUpdate);
  }

  /** Answers that there is no item now. The request stands. */
  decline(remaining: Remaining.Later | Remaining.Nothing): void {
    const { core, id } = this.batch;
    if (id === NO_ID || !(this.#isAwaited || remaining === Remaining.Nothing)) return;
    this.#isAwaited = false;
    core.bridge.send.feed(now(), id, 0, false, remaining, 1, NO_KEY, undefined, undefined);
  }
}
