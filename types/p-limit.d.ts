// Generated from lib/ by `npm run types`.
/// <reference types="node" />

import { Pool } from 'spillway';

type Options = {
  /** A whole number from 1, or Infinity. */
  readonly concurrency: number;
  /** Whether `clearQueue` rejects the waiters with an AbortError. By default their promises stay pending for ever. */
  readonly rejectOnClear?: boolean | undefined;
  /** The pool's name, for its metrics. Not in p-limit. */
  readonly name?: string | undefined;
};
type LimitFunction = {
  /** Calls `fn(...args)` when it has a slot, and settles as it does. */
  <Arguments extends unknown[], Result>(
    fn: (...args: Arguments) => PromiseLike<Result> | Result,
    ...args: Arguments
  ): Promise<Result>;
  /** Calls that hold a slot. */
  readonly activeCount: number;
  /** Calls that wait for one. */
  readonly pendingCount: number;
  concurrency: number;
  /** Discards the waiters, as `rejectOnClear` says. */
  clearQueue: () => void;
  /** Queues every item at once. Results are in input order, and a failure stops no other item. */
  map: <Input, Result>(
    iterable: Iterable<Input>,
    mapper: (input: Input, index: number) => PromiseLike<Result> | Result,
  ) => Promise<Result[]>;
  /** The Pool behind it, for statistics, metrics and a bound on the queue. Not in p-limit. */
  readonly pool: Pool;
};
declare function pLimit(concurrency: number | Options): LimitFunction;
/** `fn`, behind a limit of its own. */
declare function limitFunction<Arguments extends unknown[], Result>(
  fn: (...args: Arguments) => PromiseLike<Result>,
  options: Options,
): ((...args: Arguments) => Promise<Result>) & Pick<LimitFunction, 'clearQueue' | 'pool'>;

declare namespace pLimit {
  export { pLimit as default, limitFunction };
  export type { LimitFunction, Options };
}
export = pLimit;
