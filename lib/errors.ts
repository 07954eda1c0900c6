import type { Blocker } from './blockers.js';
import { checkChoice } from './options/check.js';
import { Reason, type Rejection } from './protocol.js';

/** More codes may be added. */
export type PoolErrorCode =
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

const MEANINGS: Record<PoolErrorCode, { status: number; message: string }> = {
  QUEUE_FULL: { status: 503, message: 'The queue is full' },
  EVICTED: { status: 503, message: 'The task lost its place in a full queue' },
  QUEUE_TIMEOUT: { status: 503, message: 'The task could not start within its maxWait' },
  CLEARED: { status: 503, message: 'The queue was cleared' },
  POOL_CLOSED: { status: 503, message: 'The pool is closed' },
  LEASE_LOST: { status: 503, message: 'The lease on the shared slot ran out' },
  CIRCUIT_OPEN: { status: 503, message: 'The circuit breaker is open' },
  OVERLOADED: { status: 503, message: 'The event loop is overloaded' },
  DEADLOCK: { status: 503, message: 'The tasks that hold this key are waiting for the caller of this task' },
  KEY_QUEUE_FULL: { status: 429, message: 'The queue for this key is full' },
  TASK_TIMEOUT: { status: 504, message: 'The task ran past its timeout' },
  DEADLINE_EXCEEDED: { status: 504, message: 'The deadline has passed' },
};

/**
 * Why a pool refused a task or cut it short. Express 5, Fastify and Koa answer with its status and headers, with no
 * error handler. They write to it and may send its message to clients: so it is never frozen or reused, and the
 * message holds no `key`.
 */
export class PoolError extends Error {
  declare readonly code: PoolErrorCode;
  declare readonly pool: string;
  /** False when the task was never called, so that sending it again is safe. */
  declare readonly started: boolean;
  /**
   * When there should be room. Set for a full queue, EVICTED, QUEUE_TIMEOUT, CIRCUIT_OPEN and OVERLOADED, and for
   * DEADLINE_EXCEEDED if the task was held back by more than the pool's slots or a pause.
   */
  declare readonly retryAfterMs: number | undefined;
  /** 429 if the limits of the task's key turned it away, 504 for a timeout or deadline without `retryAfterMs`, otherwise 503. */
  declare statusCode: number;
  /** Always true. With `status`, it has frameworks that follow http-errors pass the status on. */
  declare readonly expose: boolean;
  /** `retry-after` in whole seconds, from 1, where `retryAfterMs` is set. */
  declare readonly headers: Record<string, string>;
  /** The task's own, or its batch's. */
  declare readonly id: string | undefined;
  declare readonly kind: string;
  /** Not enumerable, because errors are sent to clients. */
  declare readonly key: string | undefined;
  /** From its submission to its start, or to this error if it never started. */
  declare readonly waitedMs: number;
  /** For a task that never started: what held it back last. */
  declare readonly blockedBy: Blocker | undefined;
  /** The error of the attempt before, if there was one. */
  declare readonly cause: unknown;

  constructor(
    code: PoolErrorCode,
    details: {
      pool?: string | undefined;
      started?: boolean | undefined;
      retryAfterMs?: number | undefined;
      id?: string | undefined;
      kind?: string | undefined;
      key?: string | undefined;
      waitedMs?: number | undefined;
      blockedBy?: Blocker | undefined;
      cause?: unknown;
    } = {},
  ) {
    const { status, message } = checkChoice('code', code, MEANINGS);
    const { pool = 'pool', started = false, retryAfterMs, id, kind = 'default', key, waitedMs = 0, cause } = details;
    super(`${message} (${pool})`, cause === undefined ? undefined : { cause });
    this.code = code;
    this.pool = pool;
    this.started = started;
    this.retryAfterMs = retryAfterMs;
    this.id = id;
    this.kind = kind;
    this.waitedMs = waitedMs;
    this.blockedBy = details.blockedBy;
    this.statusCode = status;
    this.headers =
      retryAfterMs === undefined ? {} : { 'retry-after': String(Math.max(1, Math.ceil(retryAfterMs / 1000))) };
    if (key !== undefined) Object.defineProperty(this, 'key', { value: key, writable: true, configurable: true });
  }

  /** The same as `statusCode`. */
  get status(): number {
    return this.statusCode;
  }

  set status(value: number) {
    this.statusCode = value;
  }
}

// A process may have several copies of this class: Next bundles one for pages and one for route handlers.
const BRAND = Symbol.for('spillway.PoolError');
Object.assign(PoolError.prototype, { name: 'PoolError', expose: true });
Object.defineProperty(PoolError.prototype, BRAND, { value: true });
Object.defineProperty(PoolError, Symbol.hasInstance, {
  value(this: unknown, value: unknown): boolean {
    if (this !== PoolError) return Function.prototype[Symbol.hasInstance].call(this, value);
    return typeof value === 'object' && value !== null && BRAND in value;
  },
});

const CODES: Partial<Record<Reason, PoolErrorCode>> = {
  [Reason.QueueFull]: 'QUEUE_FULL',
  [Reason.Evicted]: 'EVICTED',
  [Reason.QueueTimeout]: 'QUEUE_TIMEOUT',
  [Reason.Cleared]: 'CLEARED',
  [Reason.Closed]: 'POOL_CLOSED',
  [Reason.TaskTimeout]: 'TASK_TIMEOUT',
  [Reason.Deadline]: 'DEADLINE_EXCEEDED',
  [Reason.KeyQueueFull]: 'KEY_QUEUE_FULL',
  [Reason.LeaseLost]: 'LEASE_LOST',
  [Reason.CircuitOpen]: 'CIRCUIT_OPEN',
  [Reason.Overloaded]: 'OVERLOADED',
  [Reason.Deadlock]: 'DEADLOCK',
};

/** The refusals for want of room. Whichever limit had none gives their status. */
const NO_ROOM = new Set([Reason.QueueFull, Reason.KeyQueueFull, Reason.Evicted, Reason.QueueTimeout]);

/** @internal Whether some pool turned a task away without calling it. */
export function isRefusal(error: unknown): boolean {
  return error instanceof PoolError && !error.started && error.code !== 'TASK_TIMEOUT';
}

const badCharges = new WeakSet<Error>();

/** @internal Marks an error of `charge` or `reportRemaining`. The call is paid for, and another would end the same way. */
export function asBadCharge(error: unknown): unknown {
  if (error instanceof Error) badCharges.add(error);
  return error;
}

/** @internal */
export function isBadCharge(error: unknown): boolean {
  return badCharges.has(error as Error);
}

/** @internal */
export type ErrorDetails = NonNullable<ConstructorParameters<typeof PoolError>[1]>;

/** @internal For any reason but `Cancelled`, whose error is the signal's. */
export function errorOf(reason: Reason, details: ErrorDetails, rejection: Rejection | undefined): PoolError {
  const { blockedBy = 'concurrency' } = details;
  // A deadline that passes behind busy slots is a plain timeout. Behind any other limit it is a refusal.
  const isHeldBack = rejection?.isOfKey === true || (blockedBy !== 'concurrency' && blockedBy !== 'paused');
  // Of what has started, only a batch says what blocked it.
  const wasWaiting = !details.started || details.blockedBy !== undefined;
  const lacksRoom = NO_ROOM.has(reason) || (reason === Reason.Deadline && wasWaiting && isHeldBack);
  if (lacksRoom || reason === Reason.CircuitOpen || reason === Reason.Overloaded) {
    // Without a rejection, the task had just been given room.
    details.retryAfterMs = rejection?.retryAfterMs ?? 1;
  }
  const error = stacklessError(CODES[reason] as PoolErrorCode, details);
  if (reason === Reason.Deadline && rejection?.isEarly) {
    error.message = `The task could not start before its deadline (${error.pool})`;
  }
  if (reason === Reason.Deadline && lacksRoom) error.statusCode = 503;
  if (canHideStack) error.stack = `PoolError: ${error.message}`;
  if (lacksRoom && blockedBy !== 'breaker' && (rejection?.isOfKey ?? blockedBy === 'key')) error.statusCode = 429;
  return error;
}

// False under --frozen-intrinsics.
const canHideStack = Object.getOwnPropertyDescriptor(Error, 'stackTraceLimit')?.writable === true;

/** A stack from here would only show the pool's own ready list. core/task/stacks.ts adds a better one later. */
function stacklessError(code: PoolErrorCode, details: ErrorDetails): PoolError {
  if (!canHideStack) return new PoolError(code, details);
  const limit = Error.stackTraceLimit;
  // V8 still walks the stack for a limit of 0, but not for one that is no number.
  Error.stackTraceLimit = undefined as never;
  const error = new PoolError(code, details);
  Error.stackTraceLimit = limit;
  return error;
}
