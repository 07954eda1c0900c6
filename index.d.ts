// Generated from lib/ by `npm run types`.
/// <reference types="node" />

import { EventEmitter } from 'node:events';

/**
 * What holds a task back. 'concurrency': the slots of its pool or batch. 'key': the slots, rate or quotas of its key,
 * in the pool or a shared limit. 'shared': the rest of a shared limit. More may be added.
 */
type Blocker = 'concurrency' | 'key' | 'rate' | 'quota' | 'shared' | 'paused' | 'cooldown' | 'breaker' | 'eventLoop';

/** More codes may be added. */
type PoolErrorCode =
  | 'QUEUE_FULL'
  | 'EVICTED'
  | 'QUEUE_TIMEOUT'
  | 'CLEARED'
  | 'POOL_CLOSED'
  | 'LEASE_LOST'
  | 'CIRCUIT_OPEN'
  | 'OVERLOADED'
  | 'DEADLOCK'
  | 'KEY_QUEUE_FULL'
  | 'TASK_TIMEOUT'
  | 'DEADLINE_EXCEEDED';
/**
 * Why a pool refused a task or cut it short. Express 5, Fastify and Koa answer with its status and headers, with no
 * error handler. They write to it and may send its message to clients: so it is never frozen or reused, and the
 * message holds no `key`.
 */
declare class PoolError extends Error {
  readonly code: PoolErrorCode;
  readonly pool: string;
  /** False when the task was never called, so that sending it again is safe. */
  readonly started: boolean;
  /**
   * When there should be room. Set for a full queue, EVICTED, QUEUE_TIMEOUT, CIRCUIT_OPEN and OVERLOADED, and for
   * DEADLINE_EXCEEDED if the task was held back by more than the pool's slots or a pause.
   */
  readonly retryAfterMs: number | undefined;
  /** 429 if the limits of the task's key turned it away, 504 for a timeout or deadline without `retryAfterMs`, otherwise 503. */
  statusCode: number;
  /** Always true. With `status`, it has frameworks that follow http-errors pass the status on. */
  readonly expose: boolean;
  /** `retry-after` in whole seconds, from 1, where `retryAfterMs` is set. */
  readonly headers: Record<string, string>;
  /** The task's own, or its batch's. */
  readonly id: string | undefined;
  readonly kind: string;
  /** Not enumerable, because errors are sent to clients. */
  readonly key: string | undefined;
  /** From its submission to its start, or to this error if it never started. */
  readonly waitedMs: number;
  /** For a task that never started: what held it back last. */
  readonly blockedBy: Blocker | undefined;
  /** The error of the attempt before, if there was one. */
  readonly cause: unknown;
  constructor(
    code: PoolErrorCode,
    details?: {
      pool?: string | undefined;
      started?: boolean | undefined;
      retryAfterMs?: number | undefined;
      id?: string | undefined;
      kind?: string | undefined;
      key?: string | undefined;
      waitedMs?: number | undefined;
      blockedBy?: Blocker | undefined;
      cause?: unknown;
    },
  );
  /** The same as `statusCode`. */
  get status(): number;
  set status(value: number);
}

/** At most `limit` attempts, retries included, start in any window of `interval`. */
interface Rate {
  limit: number;
  interval: number;
  /**
   * Spreads starts evenly, as a token bucket does: at most this much at once, and then `limit` for each `interval`. The
   * window still holds. A start that costs more than `burst` waits for a full bucket, and the rest is owed, up to `limit`.
   * Above 0, and at most `limit`. Default: no spreading. A limit in Redis takes none.
   */
  burst?: number | undefined;
}
/** What is left of a rate or a quota. */
interface Remaining {
  limit: number;
  remaining: number;
  /** Until all of it is free again. */
  resetMs: number;
}
interface Remainders {
  rate: Remaining | undefined;
  quotas: Record<string, Remaining>;
}
/** Rates by name, of which a pool may use 8 in its life. In each, a start counts for its `cost`. */
type Quotas = Readonly<Record<string, Rate>>;
/** Amounts by quota name: finite numbers from 0. A quota that is not named costs 1. */
type Cost = Readonly<Record<string, number>>;
interface KeyLimits {
  /** Default Infinity. */
  concurrency?: number | undefined;
  /** Default Infinity. */
  maxQueue?: number | undefined;
  /** A key's use is remembered until it no longer matters, even while the key is idle. Then it takes no memory. */
  rate?: Rate | undefined;
  quotas?: Quotas | undefined;
  /** With `fair`: its size beside other keys. Above 0. Default 1. */
  share?: number | undefined;
}

type SharedKeyLimits = Pick<KeyLimits, 'concurrency' | 'rate' | 'quotas' | 'share'>;
interface SharedLimitOptions {
  concurrency: number;
  rate?: Rate | undefined;
  /** Like a pool's quotas, but counted over all members. Tasks pay with `cost` and `charge`. */
  quotas?: Quotas | undefined;
  /** Limits for each `key`, counted over all members. A key at its limit delays no other. */
  perKey?:
    | (SharedKeyLimits & {
        /** As a pool's, over every member: a key gains nothing by more processes, or costlier tasks. Default: false. */
        fair?: boolean | undefined;
        /** Overrides for one key. It is asked in the thread of the task, so give every member the same one. */
        limitsFor?: ((key: string) => SharedKeyLimits | undefined) | undefined;
      })
    | undefined;
}
/**
 * Whoever uses the same name shares it, and the newest change applies to all. A declaration that repeats the
 * last one is no change, so a restart does not undo an `update`. Only this package's functions make one.
 */
interface SharedLimit {
  readonly name: string;
  /** What is left out stays as it is, and null removes it. `quotas` and `perKey` are each replaced as a whole. */
  update(options: {
    concurrency?: number | undefined;
    rate?: Rate | null | undefined;
    quotas?: Quotas | null | undefined;
    perKey?: SharedLimitOptions['perKey'] | null;
  }): Promise<void>;
  /**
   * Like a pool's cooldown, but for every member. If Redis is out of reach it rejects, and applies in this process
   * until Redis can be told.
   */
  cooldown(
    duration: number | string,
    options?: {
      key?: string | undefined;
    },
  ): Promise<void>;
  /** Ends the limit's cooldown now, or one key's, for every member. It rejects if Redis is out of reach. */
  clearCooldown(options?: { key?: string | undefined }): Promise<void>;
  /** Like a pool's, but counted over all members. It rejects if Redis is out of reach. */
  remaining(options?: { key?: string | undefined }): Promise<Remainders>;
  /** Gives back its permits and leaves. Its pools then refuse work with POOL_CLOSED. */
  close(): Promise<void>;
  /** The figures are summed over every pool that uses it, in every thread or process. `running` counts weight. */
  stats(): Promise<{
    concurrency: number;
    running: number;
    queued: number;
    oldestWait: number;
    members: number;
  }>;
}
interface RedisLimitOptions extends SharedLimitOptions {
  /**
   * `redis://` or `valkey://`, or `rediss://` or `valkeys://` for TLS, with user, password and database. Several are
   * tried in order. A cluster needs no option: name any of its nodes. No default.
   */
  url: string | readonly string[];
  /** The hosts in `url` are Sentinels. The credentials in `url` are the primary's, and these are the Sentinels'. */
  sentinel?:
    | {
        name: string;
        username?: string | undefined;
        password?: string | undefined;
      }
    | undefined;
  /** PEM certificates to trust for TLS. Default: those that Node trusts, and the system's. */
  ca?: string | undefined;
  /** As in node:tls. `cert` and `key` are PEM text. `rejectUnauthorized` defaults to true. */
  tls?:
    | {
        cert?: string | undefined;
        key?: string | undefined;
        rejectUnauthorized?: boolean | undefined;
      }
    | undefined;
  /** A dead member's permits come back within this time. From 100; default 10 000. */
  lease?: number | undefined;
  /**
   * Permits this process may use on its own while Redis is out of reach. Required, because either answer can
   * hurt. With 0 nothing starts, and a running task whose lease runs out is aborted with LEASE_LOST.
   */
  fallbackConcurrency: number;
}
interface RedisLimitEvents {
  unavailable: [error: Error];
  available: [];
}
type RedisLimit = SharedLimit & EventEmitter<RedisLimitEvents>;

/** Work that has not started. A Promise in its place is refused with a TypeError that says why. */
type Task<T> = (context: TaskContext) => T | PromiseLike<T>;
type Mapper<I, R> = (item: I, index: number, context: TaskContext) => R | PromiseLike<R>;
type Source<I> = Iterable<I> | AsyncIterable<I>;
interface TaskContext {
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
   * has earned. It never allows more than the quota does. With a quota of a `processLimit`, it holds for every member.
   */
  readonly reportRemaining: (amounts: Cost) => void;
}
interface TaskOptions {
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
interface RetryOptions {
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
interface BatchOptions<I = unknown> extends Omit<TaskOptions, 'weight' | 'key' | 'cost'> {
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
interface MapOptions<I = unknown> extends BatchOptions<I> {
  /**
   * On the first failure no further item starts, the source is closed, and
   * 'abort' (default): running items' signals abort, and the batch rejects at once;
   * 'drain': running items finish undisturbed, then the batch rejects with that first error.
   */
  onError?: 'abort' | 'drain' | undefined;
}
interface StreamOptions<I = unknown> extends BatchOptions<I> {
  /** Yield in input order. Default false: as items end, so that a slow one holds nothing up. */
  ordered?: boolean | undefined;
  /** Items taken from the source and not yet yielded, at most. Default twice the batch's limit, or 1024 with none. */
  buffer?: number | undefined;
}
type StreamResult<I, R> = PromiseSettledResult<R> & {
  item: I;
  index: number;
};
type Results<T extends readonly Task<unknown>[]> = {
  -readonly [K in keyof T]: Awaited<ReturnType<T[K]>>;
};
type SettledResults<T extends readonly Task<unknown>[]> = {
  -readonly [K in keyof T]: PromiseSettledResult<Awaited<ReturnType<T[K]>>>;
};
/** The options of a batch that has a private pool. */
type Alone<O> = Omit<O, 'concurrency' | 'priority' | 'maxWait' | 'key' | 'kind' | 'cost' | 'buffer'>;
interface PoolOptions extends Pick<TaskOptions, 'maxWait' | 'timeout' | 'retry'> {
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
  retryBudget?:
    | {
        ratio: number;
        minPerSecond?: number | undefined;
      }
    | undefined;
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
interface BreakerOptions {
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
interface PerKeyOptions extends KeyLimits {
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
interface AdaptiveOptions {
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
type Offer<T> =
  | {
      accepted: true;
      settled: Promise<PromiseSettledResult<T>>;
    }
  | {
      accepted: false;
      error: PoolError;
    };
/** A slot held by hand. Releasing twice does nothing; disposing releases. */
interface Permit extends Disposable {
  /** Aborts as a task's does; `abortGrace` later the slot is taken back. */
  readonly signal: AbortSignal;
  /** As a task's. */
  readonly charge: (cost: Cost) => void;
  /** As a task's. */
  readonly reportRemaining: (amounts: Cost) => void;
  /** With an error, the task counts as failed. */
  release(error?: unknown): void;
}

/** Maps with at most `limit` calls at once. Results are in input order, and the first failure rejects. */
declare function mapLimit<I, R>(
  items: Source<I>,
  limit: number,
  mapper: Mapper<I, R>,
  options?: Alone<MapOptions<I>>,
): Promise<Awaited<R>[]>;
/** `mapLimit` with one settled entry for each item, whatever fails. */
declare function mapLimitSettled<I, R>(
  items: Iterable<I>,
  limit: number,
  mapper: Mapper<I, R>,
  options?: Alone<BatchOptions<I>>,
): Promise<PromiseSettledResult<Awaited<R>>[]>;
/** `mapLimit` over task functions, keeping each one's type. */
declare function runTasksWithLimit<const T extends readonly Task<unknown>[]>(
  tasks: T,
  limit: number,
  options?: Alone<MapOptions>,
): Promise<Results<T>>;
/** `mapLimitSettled` over task functions, keeping each one's type. */
declare function runTasksWithLimitSettled<const T extends readonly Task<unknown>[]>(
  tasks: T,
  limit: number,
  options?: Alone<BatchOptions>,
): Promise<SettledResults<T>>;

/** Which build of the core was loaded. With 'wasm', `processLimit` and `redisLimit` throw, and say how to get the other. */
declare const backend: 'native' | 'wasm';

/**
 * How a task ended. refused: turned away on arrival, by the breaker or with DEADLOCK. expired: `maxWait` or `deadline`
 * passed before it started. timedOut: `timeout` or `deadline` passed after. cancelled: by a signal, its batch, `clear` or
 * `close`. More may be added.
 */
type Outcome = 'fulfilled' | 'failed' | 'timedOut' | 'refused' | 'evicted' | 'expired' | 'cancelled';
interface Latency {
  count: number;
  mean: number;
  p50: number;
  p95: number;
  p99: number;
  max: number;
}
interface KindStats {
  running: number;
  queued: number;
  /** Since the pool was made. When it is idle, the outcomes add up to `submitted`. */
  totals: Record<Outcome | 'submitted' | 'retries' | 'abandoned', number>;
  /** Over about the last minute. Rates are per second, ratios are shares of the tasks that ended; 0 with no data. */
  recent: {
    /** Submissions that were not refused. */
    enqueueRate: number;
    /** Starts. */
    dequeueRate: number;
    /** failed. */
    errorRatio: number;
    /** timedOut. */
    timeoutRatio: number;
    /** refused, evicted and expired together. */
    refusalRatio: number;
    /** Submission to start. */
    wait: Latency;
    /** Start to end. */
    run: Latency;
    /** Submission to end, of tasks that started. */
    total: Latency;
  };
}
interface PoolStats extends KindStats {
  name: string;
  concurrency: number;
  maxQueue: number;
  /** How long the oldest waiter has waited; 0 with none. */
  oldestWait: number;
  /** Of `running`, the slots that only await a shared permit. */
  awaitingPermit: number;
  /** What is in use in the current window. */
  quotas: Record<
    string,
    {
      limit: number;
      used: number;
    }
  >;
  /** Since the pool was made: the time that tasks have waited, and those that were refused, evicted or expired. */
  blockedBy: Record<
    Blocker,
    {
      waitedMs: number;
      turnedAway: number;
    }
  >;
  /** What is left of the pool's or its shared limit's, and how many of the pool's keys have one of their own. */
  cooldown: {
    remainingMs: number;
    keys: number;
  };
  /** With `per: 'key'`, `state` stays 'closed', and `openKeys` counts those that are open or half-open. */
  breaker:
    | {
        state: 'open' | 'half-open' | 'closed';
        openKeys: number;
      }
    | undefined;
  /** As this process knows it, without asking Redis. */
  shared:
    | {
        name: string;
        concurrency: number;
        /** The weight that this pool runs. */
        held: number;
        /** False while Redis is out of reach. */
        available: boolean;
        /** `used` is this process's part, over all its pools. */
        quotas: Record<
          string,
          {
            limit: number;
            used: number;
          }
        >;
      }
    | undefined;
  kinds: Record<string, KindStats>;
}
/** A task, or the next item of a batch. */
interface TaskInfo {
  id: string | undefined;
  kind: string;
  key: string | undefined;
  priority: number;
  weight: number;
  /** How often it has been called. */
  attempt: number;
  /** Since it was submitted. */
  age: number;
  /** 'overrunning': its attempt has been aborted, and has not heeded its signal. */
  state: 'waiting' | 'running' | 'backing-off' | 'overrunning';
  /** Of a waiter, or of a retry whose pause is over. Undefined for one that is about to be called. */
  blockedBy: Blocker | undefined;
}
/** Plain data for a structured log. Instants are epoch ms; `concurrency` and `running` are as at its start. */
interface TaskRecord {
  pool: string;
  /** Only if the task has one. */
  id?: string;
  /** As in statistics. */
  kind: string;
  key: string | undefined;
  priority: number;
  outcome: Outcome;
  error: unknown;
  attempts: number;
  submittedAt: number;
  startedAt: number | undefined;
  endedAt: number;
  concurrency: number;
  running: number;
}
/** Free while nobody listens. Task events fire in the submitter's context. A listener that throws harms no task. */
interface PoolEvents {
  settled: [record: TaskRecord];
  /** `attempt` has failed with `error`, and the next comes after `delay`. */
  retry: [
    event: {
      pool: string;
      id?: string;
      kind: string;
      attempt: number;
      delay: number;
      error: unknown;
    },
  ];
  /** `reason` is 'set', or from `adaptive`: 'headroom', 'latency', 'overload' or 'probe'. */
  concurrency: [
    event: {
      pool: string;
      from: number;
      to: number;
      reason: string;
    },
  ];
  /** It is 'half-open' from when a probe is let through. `key` is set for a breaker with `per: 'key'`. */
  breaker: [
    event: {
      pool: string;
      key: string | undefined;
      state: 'open' | 'half-open' | 'closed';
    },
  ];
}

/**
 * A concurrency limit behind a bounded priority queue.
 *
 * A task never starts inside the call that submits it, and runs in its submitter's AsyncLocalStorage
 * context. Methods that return a Promise reject on bad arguments; the others throw.
 */
declare class Pool extends EventEmitter<PoolEvents> implements AsyncDisposable {
  #private;
  constructor(options: PoolOptions);
  /** Runs `task` when it has a slot, and settles as it does. A refusal rejects with a PoolError. */
  run<T>(task: Task<T>, options?: TaskOptions): Promise<T>;
  /** `run`, with the admission known at once: for answering 202 or 503. */
  offer<T>(task: Task<T>, options?: TaskOptions): Offer<T>;
  /** A slot for work that outlives one function, such as a response body being streamed. */
  acquire(options?: Omit<TaskOptions, 'retry'>): Promise<Permit>;
  /** `fn`, with every call going through `run`. Arguments and `this` are passed on. */
  wrap<A extends unknown[], R>(
    fn: (...args: A) => R | PromiseLike<R>,
    options?: TaskOptions,
  ): (...args: A) => Promise<R>;
  /** Results in input order. The source is read as slots open, never all at once. */
  map<I, R>(items: Source<I>, mapper: Mapper<I, R>, options?: MapOptions<I>): Promise<Awaited<R>[]>;
  /**
   * One entry for each item, always: those cut short by refusal, abort or deadline are 'rejected' with that
   * reason. So the source must be finite; for one that is long, endless or asynchronous, use `stream`.
   */
  mapSettled<I, R>(
    items: Iterable<I>,
    mapper: Mapper<I, R>,
    options?: BatchOptions<I>,
  ): Promise<PromiseSettledResult<Awaited<R>>[]>;
  /** `map` over task functions, keeping each one's type. */
  all<const T extends readonly Task<unknown>[]>(tasks: T, options?: MapOptions): Promise<Results<T>>;
  /** `mapSettled` over task functions, keeping each one's type. */
  allSettled<const T extends readonly Task<unknown>[]>(tasks: T, options?: BatchOptions): Promise<SettledResults<T>>;
  /**
   * For long or endless sources, such as a message queue. A failed item is yielded; refusal, abort, deadline
   * and a failing source throw. Leaving the loop closes the source and aborts the running items.
   * On `close` it stops reading, yields every item that it took, then throws POOL_CLOSED.
   */
  stream<I, R>(
    items: Source<I>,
    mapper: Mapper<I, R>,
    options?: StreamOptions<I>,
  ): AsyncIterableIterator<StreamResult<I, Awaited<R>>>;
  get name(): string;
  /** Takes effect at once. Lowering it disturbs no running task. With `adaptive`, it moves on from there. */
  get concurrency(): number;
  set concurrency(value: number);
  /** Takes effect at once. Lowering it disturbs no waiter. */
  get maxQueue(): number;
  set maxQueue(value: number);
  /** Takes effect at once, and counts the starts that the previous rate still remembered. */
  get rate(): Rate | undefined;
  set rate(value: Rate | undefined);
  /** Takes effect at once, and remembers what was used under the same name. */
  get quotas(): Quotas | undefined;
  set quotas(value: Quotas | undefined);
  /** Tasks that hold a slot of their own, counting what was submitted earlier in the same tick. */
  get running(): number;
  /** Waiters, counting what was submitted earlier in the same tick. */
  get queued(): number;
  get paused(): boolean;
  get closed(): boolean;
  /** Gives no more slots until `resume`. A closed pool cannot be paused. */
  pause(): void;
  resume(): void;
  /**
   * Starts no attempt, retries included, for this long: milliseconds, or a Retry-After header as it came. With a `key`,
   * only that key waits. A later call can only lengthen it: see `clearCooldown`.
   */
  cooldown(
    duration: number | string,
    options?: {
      key?: string | undefined;
    },
  ): void;
  /** Ends the pool's cooldown now, or one key's, and the pause of each retry that would have ended within it. */
  clearCooldown(options?: { key?: string | undefined }): void;
  /** Of the pool, or of one key: for RateLimit headers and usage pages. Asking takes no quota, and keeps no key. */
  remaining(options?: { key?: string | undefined }): Remainders;
  /** Resolves when a task would not be refused. One caller wakes for each free place. */
  ready(options?: { signal?: AbortSignal | undefined }): Promise<void>;
  /** Resolves when nothing runs or waits, and a limit in Redis has its slots back or is out of reach. */
  idle(): Promise<void>;
  /** Moves the waiters that have this `id` to the back of that priority. Returns how many. A batch counts as one. */
  setPriority(id: string, priority: number): number;
  /** Rejects every waiter with CLEARED. Returns how many. */
  clear(): number;
  /**
   * Refuses new work with POOL_CLOSED, resumes if paused, and lets accepted work finish. After `grace`
   * (default Infinity) the rest is rejected and aborted with POOL_CLOSED. Resolves when idle,
   * which may take `grace` plus `abortGrace`.
   */
  close(options?: { grace?: number | undefined }): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
  /** Always on. */
  stats(): PoolStats;
  /** Plain data, oldest first, at most `limit` (default 100) of each. `running` has only tasks that have been called. */
  inspect(options?: { limit?: number | undefined }): {
    running: TaskInfo[];
    waiting: TaskInfo[];
  };
}

/** One limit for every pool in every worker thread of this process. */
declare function processLimit(name: string, options: SharedLimitOptions): SharedLimit;

/**
 * One limit for every process that reaches this Redis or Valkey.
 * It keeps the process alive only while work waits on it.
 */
declare function redisLimit(name: string, options: RedisLimitOptions): RedisLimit;

/** What was measured at one limit. */
interface TuneStep {
  concurrency: number;
  /** Fulfilled tasks per second. */
  throughput: number;
  /** The share of tasks that failed or timed out, from 0 to 1. */
  errorRatio: number;
  /** Of the time from a task's start to its end, in milliseconds. */
  p95: number;
}
interface Advice {
  concurrency: number;
  maxQueue: number;
  /** One sentence, with the figures behind the choice. It says so if no step was healthy, or no knee was found. */
  reason: string;
}
interface AdviceOptions {
  /** The longest useful wait. `maxQueue` is the chosen step's throughput times this. Default 1 000. */
  maxWait?: number | undefined;
  /** A step with a greater share of errors is ruled out. From 0 to 1. Default 0.01. */
  maxErrorRatio?: number | undefined;
}
interface TuneOptions extends AdviceOptions {
  /**
   * Tried from the lowest, until one hurts the downstream. Default 1, 2, 4 … 256, stopping once past the knee, and then up
   * to four more between the steps around the knee.
   */
  limits?: readonly number[] | undefined;
  /** For how long each step starts tasks. The first fifth is a warm-up. Default 5 000. */
  duration?: number | undefined;
  /** Longest time for one task, after which it counts as an error. Default 30 000. */
  timeout?: number | undefined;
  /** Aborts the running tasks, and rejects with `signal.reason`. */
  signal?: AbortSignal | undefined;
  /** Called after each step. */
  onStep?: ((step: TuneStep) => void) | undefined;
}

/** The step past which more slots buy more latency and errors than throughput. */
declare function recommend(steps: readonly TuneStep[], options?: AdviceOptions): Advice;

/** Calls `task` over and over at each limit, stopping before it hurts the downstream, and recommends one. */
declare function tune(
  task: Task<unknown>,
  options?: TuneOptions,
): Promise<
  Advice & {
    steps: TuneStep[];
  }
>;

export {
  Pool,
  PoolError,
  backend,
  mapLimit,
  mapLimitSettled,
  processLimit,
  recommend,
  redisLimit,
  runTasksWithLimit,
  runTasksWithLimitSettled,
  tune,
};
export type {
  AdaptiveOptions,
  Advice,
  AdviceOptions,
  Alone,
  BatchOptions,
  Blocker,
  BreakerOptions,
  Cost,
  KeyLimits,
  KindStats,
  Latency,
  MapOptions,
  Mapper,
  Offer,
  Outcome,
  PerKeyOptions,
  Permit,
  PoolErrorCode,
  PoolEvents,
  PoolOptions,
  PoolStats,
  Quotas,
  Rate,
  RedisLimit,
  RedisLimitEvents,
  RedisLimitOptions,
  Remainders,
  Remaining,
  Results,
  RetryOptions,
  SettledResults,
  SharedKeyLimits,
  SharedLimit,
  SharedLimitOptions,
  Source,
  StreamOptions,
  StreamResult,
  Task,
  TaskContext,
  TaskInfo,
  TaskOptions,
  TaskRecord,
  TuneOptions,
  TuneStep,
};
