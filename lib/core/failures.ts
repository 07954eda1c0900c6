// What a pool says when it ends a task: its errors, and the warning about one that it abandons.
import { blockerOf } from '../blockers.js';
import { now } from '../clock.js';
import { type ErrorDetails, errorOf, PoolError } from '../errors.js';
import { describe } from '../options/check.js';
import type { Terms } from '../options/terms.js';
import { Reason, type Rejection } from '../protocol.js';
import { warn } from '../warnings.js';
import type { Job } from './job.js';
import type { Run } from './run.js';
import { abortReason } from './signals.js';
import { Stacks } from './stacks.js';

/** Each timeout has the one before as its `cause`. Endless retries must not make an endless chain. */
const LONGEST_CHAIN = 16;

/** For a task that never had a slot, or for a batch, of which `waited` then says how long it took to start. */
export function errorFor(
  job: Job,
  reason: Reason,
  rejection: Rejection | undefined,
  key = job.terms.key,
  waited?: number,
): unknown {
  const { driver, terms } = job;
  if (reason === Reason.Cancelled) return abortReason(terms.signal);
  const started = waited !== undefined;
  const details = {
    pool: driver.name,
    started,
    retryAfterMs: rejection?.retryAfterMs,
    id: terms.id,
    kind: terms.kind,
    key,
    waitedMs: waited ?? rejection?.waited,
    blockedBy: started ? undefined : blockerOf(rejection?.blockedBy),
    cause: undefined,
  };
  return make(job, reason, details, rejection === undefined ? now() : rejection.submittedAt + rejection.waited);
}

/** For any reason but `Cancelled`. */
export function errorOfRun(job: Job, run: Run, reason: Reason, retryAfterMs?: number): PoolError {
  const { driver, terms } = job;
  const [started, time] = [run.attempts > 0, now()];
  if (run.attempts > LONGEST_CHAIN && run.lastError instanceof PoolError)
    Reflect.deleteProperty(run.lastError, 'cause');
  const blocker = reason === Reason.CircuitOpen ? 'breaker' : blockerOf(run.waitedFor);
  const details = {
    pool: driver.name,
    started,
    retryAfterMs,
    id: terms.id,
    kind: terms.kind,
    key: run.key,
    waitedMs: Math.max(0, (started ? run.startedAt : time) - run.submittedAt),
    blockedBy: started ? undefined : blocker,
    cause: run.lastError,
  };
  return make(job, reason, details, time);
}

export function warnAbandoned(pool: string, { kind, id }: Terms): void {
  const which = `kind ${describe(kind)}${id === undefined ? '' : `, id ${describe(id)}`}`;
  const message = `A task of '${pool}' ignored its abort for longer than abortGrace and was abandoned (${which})`;
  warn('SPILLWAY_TASK_ABANDONED', message);
}

function make(job: Job, reason: Reason, details: ErrorDetails, time: number): PoolError {
  // A private pool does not read the clock for a submission.
  if (!job.driver.keepsStats) details.waitedMs = 0;
  const error = errorOf(reason, details);
  (job.driver.stacks ??= new Stacks()).reserve(error, job, time);
  return error;
}
