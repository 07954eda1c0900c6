import type { Core } from '../core/core.js';
import { errorFor } from '../core/task/failures.js';
import { findParent } from '../core/task/nesting.js';
import type { Run } from '../core/task/run.js';
import { Batch } from './batch.js';
import type { Work } from './work.js';

const LARGEST_FAST_ARRAY = 2 ** 24;

/** A batch that collects an entry for each item, in input order. */
abstract class Collecting<I, Entry> extends Batch<I> {
  protected readonly entries = new Array<Entry>(Math.min(this.size ?? 0, LARGEST_FAST_ARRAY));
  protected resolve!: (entries: Entry[] | Promise<Entry[]>) => void;
  private onError!: (error: unknown) => void;

  run(): Promise<Entry[]> {
    return new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.onError = reject;
      this.keepPoolBusy();
      this.open(findParent(this.core));
    });
  }

  /** The source may have shrunk. */
  protected firstEntries(length: number): Entry[] {
    if (this.entries.length > length) this.entries.length = length;
    return this.entries;
  }

  protected refuse(error: unknown): void {
    const rejection = this.rejection(error);
    if (rejection === undefined) this.onError(error);
    else this.resolve(rejection);
  }

  /** Fills the gap, because a write far past the end would turn it into a slow dictionary. */
  protected store(index: number, entry: Entry): void {
    const { entries } = this;
    while (entries.length < index) entries.push(entry);
    entries[index] = entry;
  }
}

class Mapping<I, R> extends Collecting<I, R> {
  /** The slot of an item that has failed must not go to the next. */
  override onEnding(_run: Run, fulfilled: boolean): void {
    if (!fulfilled) this.withdraw();
  }

  protected onItem(index: number, _item: I, fulfilled: boolean, value: unknown): void {
    if (fulfilled) this.store(index, value as R);
    else if (this.failure === undefined) this.fail(value, !this.plan.drains);
  }

  protected onFinish(): void {
    if (this.failure === undefined) this.resolve(this.firstEntries(this.feeder.taken));
    else this.refuse(this.failure.error);
  }
}

class Settling<I, R> extends Collecting<I, PromiseSettledResult<R>> {
  protected onItem(index: number, _item: I, fulfilled: boolean, value: unknown): void {
    this.store(index, fulfilled ? { status: 'fulfilled', value: value as R } : { status: 'rejected', reason: value });
  }

  /** The rest of the source is still needed, to give each item its entry. */
  protected override onHalt(): void {}

  /** Even after a halt, since the entries would be short without a word. */
  override onSourceError(error: unknown): void {
    this.failure = { error };
    super.onSourceError(error);
  }

  protected onFinish(): void {
    const { failure, feeder, reader } = this;
    if (failure === undefined) return this.succeed(feeder.taken);
    if (failure.reason === undefined) {
      reader.close();
      return this.refuse(failure.error);
    }
    const reason = errorFor(this, failure.reason, failure.rejection);
    try {
      for (const { index, value } of feeder.takeWaiting()) this.report(index, value, false, reason);
      const { array } = reader;
      let index = feeder.taken;
      while (array === undefined ? !reader.next().done : index < array.length)
        this.report(index++, undefined as I, false, reason);
      this.succeed(index);
    } catch (error) {
      this.refuse(error);
    }
  }

  private succeed(length: number): void {
    const entries = this.firstEntries(length);
    this.resolve(this.withStacks(entries, entries));
  }
}

export function map<I, R>(core: Core, work: Work<I>): Promise<R[]> {
  return new Mapping<I, R>(core, work).run();
}

export function mapSettled<I, R>(core: Core, work: Work<I>): Promise<PromiseSettledResult<R>[]> {
  return new Settling<I, R>(core, work).run();
}
