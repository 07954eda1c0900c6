// The `spillway/p-limit` entry: p-limit's interface on a Pool with an unbounded queue.
import { Pool } from 'spillway';
import { CALL, type Callee, type Generation } from './internal.js';
import { checkBoolean, wrongType } from './options/check.js';

export type Options = {
  /** A whole number from 1, or Infinity. */
  readonly concurrency: number;
  /** Whether `clearQueue` rejects the waiters with an AbortError. By default their promises stay pending for ever. */
  readonly rejectOnClear?: boolean | undefined;
  /** The pool's name, for its metrics. Not in p-limit. */
  readonly name?: string | undefined;
};

export type LimitFunction = {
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

// Inherited, because a limiter is often made for each request, and accessors are dear to define.
const accessors = Object.create(Function.prototype, {
  activeCount: {
    get(this: LimitFunction) {
      return this.pool.running;
    },
  },
  pendingCount: {
    get(this: LimitFunction) {
      return this.pool.queued;
    },
  },
  concurrency: {
    get(this: LimitFunction) {
      return this.pool.concurrency;
    },
    set(this: LimitFunction, value: unknown) {
      this.pool.concurrency = checkConcurrency(value);
    },
  },
}) as object;

/** Always a TypeError, as in p-limit. */
function checkConcurrency(value: unknown): number {
  if (value === Infinity || (Number.isInteger(value) && (value as number) >= 1)) return value as number;
  throw wrongType('concurrency', 'a whole number from 1, or Infinity', value);
}

export default function pLimit(concurrency: number | Options): LimitFunction {
  const options: Options = typeof concurrency === 'object' && concurrency !== null ? concurrency : { concurrency };
  const { rejectOnClear = false, name } = options;
  const pool = new Pool({ concurrency: checkConcurrency(options.concurrency), maxQueue: Infinity, name });
  checkBoolean('rejectOnClear', rejectOnClear);
  let current: Generation = { cleared: false, reason: undefined };

  const limit = (fn: Callee, ...args: unknown[]): Promise<unknown> => pool[CALL](fn, args, current);
  limit.pool = pool;

  limit.clearQueue = (): void => {
    if (pool.clear() === 0) return;
    current.cleared = true;
    if (rejectOnClear) current.reason = AbortSignal.abort().reason;
    current = { cleared: false, reason: undefined };
  };

  limit.map = async (iterable: Iterable<unknown>, mapper: Callee): Promise<unknown[]> => {
    const results: Promise<unknown>[] = [];
    try {
      Array.from(iterable, (item, index) => results.push(limit(mapper, item, index)));
    } catch (error) {
      // Nobody is left to hear how these end.
      void Promise.allSettled(results);
      throw error;
    }
    return Promise.all(results);
  };

  return Object.setPrototypeOf(limit, accessors) as LimitFunction;
}

/** `fn`, behind a limit of its own. */
export function limitFunction<Arguments extends unknown[], Result>(
  fn: (...args: Arguments) => PromiseLike<Result>,
  options: Options,
): ((...args: Arguments) => Promise<Result>) & Pick<LimitFunction, 'clearQueue' | 'pool'> {
  const limit = pLimit(options);
  return Object.assign((...args: Arguments) => limit(fn, ...args), { clearQueue: limit.clearQueue, pool: limit.pool });
}
