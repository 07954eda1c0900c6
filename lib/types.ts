// The public types of tasks, batches and pools. Every duration is in milliseconds, and `Infinity` turns a bound off.
import type { PoolError } from './errors.js';
import type { Cost, KeyLimits, Quotas, Rate } from './limit-types.js';
import type { SharedLimit } from './shared/types.js';

export type * from './limit-types.js';

/** Work that has not started. A Promise in its place is refused with a TypeError that says why. */
export type Task<T> = (context: TaskContext) => T | PromiseLike<T>;
export type Mapper<I, R> = (item: I, index: number, context: TaskContext) => R | PromiseLike<R>;
export type Source<I> = Iterable<I> | AsyncIterable<I>;

export interface TaskContext {
  /** Aborts when this attempt's result is no longer wanted. Its reason says why. */
  readonly signal: AbortSignal;
  /** 1 on the first try. */
  readonly attempt: number;
  /**
   * What this attempt really cost, in place of the estimate, for the quotas that it names. A refund can be used at once;
   * an excess counts from now. It may be destructured, and called after the attempt has ended.
   */
  readonly charge: (cost: Cost) => void;
  /**
   * What the server said was left of these quotas when it answered this attempt, so that its other clients count too.
   * Starts then fit within that, less what has started since this attempt did and a margin, and plus what the quota's pace
   * has earned. It never allows more than the quota does. With a shared quota, it holds for every member.
   */
  readonly reportRemaining: (amounts: Cost) => void;
}

export interface TaskOptions {
  /** Any finite number. Higher starts first; equals start in arrival order. Default 0. */
  priority?: number | undefined;
  /** Longest time in the queue: QUEUE_TIMEOUT, at once if a limit is sure to last longer. With 0, now or never. Default Infinity. */
  maxWait?: number | undefined;
  /** Longest time for one attempt: TASK_TIMEOUT. Above 0. Default Infinity. */
  timeout?: number | undefined;
  /**
   * In place of the pool's. Infinity lets a long batch share a pool with requests: without a `timeout` of its own, each of
   * its attempts is then still bounded by the pool's `totalTimeout`.
   */
  totalTimeout?: number | undefined;
  /**
   * The instant (Date or epoch ms) after which the result is useless, whether the task is waiting,
   * running or backing off: DEADLINE_EXCEEDED. A number below 1e12 is refused as a duration.
   */
  deadline?: Date | number | undefined;
  /** A number n is `{ retries: n }`. It replaces the pool's default whole. Default 0. */
  retry?: number | RetryOptions | undefined;
  /** The task rejects with `signal.reason`, untouched. */
  signal?: AbortSignal | undefined;
  /** Slots taken, a whole number from 1. Lighter tasks do not overtake it; above the limit it runs alone. */
  weight?: number | undefined;
  /** Its bulkhead (a tenant, a host): see `PoolOptions.perKey`. Any number of distinct keys. */
  key?: string | undefined;
  /** Charged to the quotas at the start of each attempt. A name that the pool and `perKey` do not declare is a TypeError. */
  cost?: Cost | undefined;
  /** Its label in statistics. Default 'default'. Past 100 distinct kinds, new ones count as 'other'. */
  kind?: string | undefined;
  /** The caller's name for it, in errors, events, traces and `inspect`. It need not be unique. */
  id?: string | undefined;
}

/** For idempotent work only: an attempt that failed may have had its effect. The last error is passed on as it is. */
export interface RetryOptions {
  retries: number;
  /** The pause before retry n is `min(maxDelay, delay * factor ** (n - 1))`. Default 100. */
  delay?: number | undefined;
  /** Default 2. */
  factor?: number | undefined;
  /** Default 30 000, or 120 000 with `cooldown`. */
  maxDelay?: number | undefined;
  /** Draw each pause evenly between 0 and its length. Default true. */
  jitter?: boolean | undefined;
  /**
   * Default: TASK_TIMEOUT and every thrown value but another pool's refusal and an error of `charge`.
   * An abort or a deadline is never retried.
   */
  when?: ((error: unknown, attempt: number) => boolean) | undefined;
  /**
   * An exact pause for this error: milliseconds, or a Retry-After header as it came (seconds or a date).
   * Anything unusable means the backoff. A pause above `maxDelay` ends the retries.
   */
  after?: ((error: unknown) => number | string | null | undefined) | undefined;
  /** Who else waits out a pause that `after` gives, up to `maxDelay`, even if this task is not retried. Default: nobody. */
  cooldown?: 'key' | 'pool' | 'shared' | undefined;
  /**
   * False: the slot is free during the pause. The retry then goes first in its priority, and is never refused or evicted.
   * With `maxQueue` such retries, or 1 000 if that is more, the pool refuses newcomers; with 1 000, a batch reads no further.
   * A key that has one slot is kept, so that its later tasks do not overtake the retry.
   * Default true, with which the pool's slot is freed only while the task's key blocks the retry.
   */
  holdSlot?: boolean | undefined;
}

/**
 * A batch is admitted once, as one waiter, however long its source is. `maxQueue`, `overflow` and
 * `maxWait` apply until its first item starts; from then on it is never refused or evicted.
 * `timeout`, `retry`, `weight`, `key` and `cost` apply to each item; `deadline` and `signal` to the whole.
 */
export interface BatchOptions<I = unknown> extends Omit<TaskOptions, 'weight' | 'key' | 'cost'> {
  cost?: Cost | ((item: I) => Cost) | undefined;
  weight?: number | ((item: I) => number) | undefined;
  key?: string | ((item: I) => string) | undefined;
  /** This batch's own limit in slots, inside the pool's: one request's share of a process-wide pool. */
  concurrency?: number | undefined;
  /**
   * With `perKey` and a `key` function: how many items may be read and not started, in looking past those that their
   * keys hold back. Default: all of an array, a Set or a Map, and 1 of any other source.
   */
  buffer?: number | undefined;
  /** Called after each item ends. `done` includes `failed`; `total` is known for arrays, Sets and Maps. */
  onProgress?: ((progress: { done: number; failed: number; total: number | undefined }) => void) | undefined;
}

export interface MapOptions<I = unknown> extends BatchOptions<I> {
  /**
   * On the first failure no further item starts, the source is closed, and
   * 'abort' (default): running items' signals abort, and the batch rejects at once;
   * 'drain': running items finish undisturbed, then the batch rejects with that first error.
   */
  onError?: 'abort' | 'drain' | undefined;
}

export interface StreamOptions<I = unknown> extends BatchOptions<I> {
  /** Yield in input order. Default false: as items end, so that a slow one holds nothing up. */
  ordered?: boolean | undefined;
  /** Items taken from the source and not yet yielded, at most. Default twice the batch's limit, or 1024 with none. */
  buffer?: number | undefined;
}

export type StreamResult<I, R> = PromiseSettledResult<R> & { item: I; index: number };
export type Results<T extends readonly Task<unknown>[]> = { -readonly [K in keyof T]: Awaited<ReturnType<T[K]>> };
export type SettledResults<T extends readonly Task<unknown>[]> = {
  -readonly [K in keyof T]: PromiseSettledResult<Awaited<ReturnType<T[K]>>>;
};

/** The options of a batch that has a private pool. */
export type Alone<O> = Omit<O, 'concurrency' | 'priority' | 'maxWait' | 'key' | 'kind' | 'cost' | 'buffer'>;

export interface PoolOptions extends Pick<TaskOptions, 'maxWait' | 'timeout' | 'retry'> {
  /** Slots: a whole number from 1, or Infinity. */
  concurrency: number;
  /** Waiters, from 0. Required, so that an unbounded queue is a choice: pass Infinity for one. */
  maxQueue: number;
  /** In errors, events and metrics. Default 'pool'. */
  name?: string | undefined;
  /**
   * How long callers wait for an answer. Each task, each batch and each wait for a permit gets a deadline this far off,
   * unless its own is sooner; a stream does not, nor does a permit once it is held. With it, `overflow` defaults to
   * 'drop-oldest', and `order` to one that adapts. Above 0. Default Infinity.
   */
  totalTimeout?: number | undefined;
  /**
   * What a full queue does with a newcomer. A waiter never makes room for a lower priority.
   * 'reject' (default, without `totalTimeout`): the newcomer gets QUEUE_FULL.
   * 'drop-lowest': the newest waiter of the lowest priority gets EVICTED, if the newcomer outranks it.
   * 'drop-oldest': the oldest waiter of the lowest priority gets EVICTED, unless it outranks the newcomer.
   */
  overflow?: 'reject' | 'drop-lowest' | 'drop-oldest' | undefined;
  /**
   * 'adaptive-lifo': within a priority, newest first once the queue has not been empty for 100 ms, and until it is.
   * Default 'fifo'. With `totalTimeout`, the default is newest first only once tasks are being lost by waiting, and
   * never under a limit of 1.
   */
  order?: 'fifo' | 'adaptive-lifo' | undefined;
  /**
   * A running task that is timed out or aborted rejects at once, but keeps its slot until its function
   * settles, for this long at most. Then it is abandoned, with a process warning. Default 30 000.
   */
  abortGrace?: number | undefined;
  /** Over any 10 s, retries stay within `ratio` of first attempts plus `minPerSecond` (default 10). Default: none. */
  retryBudget?: { ratio: number; minPerSecond?: number | undefined } | undefined;
  rate?: Rate | undefined;
  /**
   * Named rates, all of which hold: the attempts that start in any window cost at most `limit`. A costly waiter is not
   * overtaken by cheap ones, and one that costs more than `limit` starts when the window is empty.
   */
  quotas?: Quotas | undefined;
  /** Bounds for each `key`, in this pool alone. A waiter held back by its key holds nobody else back. */
  perKey?: PerKeyOptions | undefined;
  /** A wider limit, of which each running task also holds its `weight`. */
  shared?: SharedLimit | undefined;
  /** Moves `concurrency` by itself, from measured latency and failures. `concurrency` is where it begins. */
  adaptive?: AdaptiveOptions | undefined;
  /** Stops calling a dependency that keeps failing, and tries it again now and then. `{}` has the defaults. */
  breaker?: BreakerOptions | undefined;
  /**
   * A task submitted from within a running task of this pool, by async context, may use a free slot or borrow its
   * parent's, one at a time. A full queue and `close` do not refuse it. Its own weight counts, and rates and quotas still
   * apply. It borrows a key's slot only from an ancestor with that key, and gets DEADLOCK if its wait for a key could never
   * end. If the parent ends first, the slot stays taken until the borrower ends. For parents that await their children:
   * one that works beside its child shares a slot with it. Default false.
   */
  reentrant?: boolean | undefined;
  /**
   * When the event loop has not caught up for this long, there is a backlog that the queue cannot see. Until it has
   * cleared, newcomers get OVERLOADED, the lowest priorities first. Above 0. Default Infinity.
   */
  maxEventLoopBusy?: number | undefined;
}

export interface BreakerOptions {
  /** The share of recent attempts that must fail. Above 0, up to 1. Default 0.5. */
  failureRatio?: number | undefined;
  /** After this long one attempt is let through, and decides. Default 5 000. */
  openFor?: number | undefined;
  /** With 'key', tasks without a key pass no breaker. Default 'pool'. */
  per?: 'pool' | 'key' | undefined;
  /** 'refuse' (default): waiters and newcomers get CIRCUIT_OPEN, and no retry is made. 'wait': they stay in the queue. */
  whenOpen?: 'refuse' | 'wait' | undefined;
  /**
   * Judges thrown values; false counts as a success. Default: all fail, but a `status` or `statusCode` of 4xx other
   * than 408 and 429 is a success, and another pool's refusal and an error of `charge` are ignored. Running out of time
   * fails if the attempt had more than a healthy call needs; an abort never does.
   */
  isFailure?: ((error: unknown) => boolean) | undefined;
}

export interface PerKeyOptions extends KeyLimits {
  /**
   * Within a priority, keys that keep waiting divide whatever is scarce (slot time, the rate or a quota) in proportion
   * to their `share`, however long or costly their tasks are. Nothing is left idle for it, and an idle key saves nothing
   * up. In a full queue a newcomer takes the place of a waiter, of no higher priority, from the key that has most, if
   * that is more than its own would then have. Tasks without a key count as one key. Default false.
   */
  fair?: boolean | undefined;
  /**
   * Overrides for one key, such as a paid tier. Asked whenever a task of that key is submitted or ends. If it throws at a
   * submission, that task fails; at an end, the key keeps its limits.
   */
  limitsFor?: ((key: string) => KeyLimits | undefined) | undefined;
}

export interface AdaptiveOptions {
  /** A whole number from 1. */
  min: number;
  /** A whole number from `min`, or Infinity. */
  max: number;
  /**
   * Whether a thrown error means that the downstream is overloaded, as a `timeout` always does. Other errors are then
   * ignored. Without it, errors count as overload as far as they come and go with the load, but for a `status` or
   * `statusCode` of 4xx other than 408 and 429.
   */
  isOverload?: ((error: unknown) => boolean) | undefined;
}

/** `settled` never rejects, so a handler may answer 202 and walk away. */
export type Offer<T> =
  { accepted: true; settled: Promise<PromiseSettledResult<T>> } | { accepted: false; error: PoolError };

/** A slot held by hand. Releasing twice does nothing; disposing releases. */
export interface Permit extends Disposable {
  /** Aborts as a task's does; `abortGrace` later the slot is taken back. */
  readonly signal: AbortSignal;
  /** As a task's. */
  readonly charge: (cost: Cost) => void;
  /** As a task's. */
  readonly reportRemaining: (amounts: Cost) => void;
  /** With an error, the task counts as failed. */
  release(error?: unknown): void;
}
