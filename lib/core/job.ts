import type { AsyncResource } from 'node:async_hooks';
import { now } from '../clock.js';
import type { Terms } from '../options/terms.js';
import { type Outcome, outcomeOf, Reason, type Rejection } from '../protocol.js';
import type { Context } from './context.js';
import type { Driver } from './driver.js';
import { errorOfRun } from './failures.js';
import type { Run } from './run.js';
import { type Abortable, abortReason, isAborted } from './signals.js';

export const NO_TICKET = -1;

/**
 * A submission: one task or one batch. As an AsyncResource it carries its submitter's context.
 * It is no base class, because each level of inheritance adds a tenth to the cost of a task.
 */
export interface Job extends AsyncResource, Abortable {
  readonly driver: Driver;
  readonly terms: Terms;
  /** Only a batch has one. It is `NO_TICKET` while that is on credit. */
  readonly batchTicket?: number;
  /** Calls the user's function. */
  invoke(run: Run, context: Context): unknown;
  /** A cooldown has caught its attempt just before the call. */
  onPostponed?(run: Run): void;
  /** A breaker is about to end such an attempt, which was its task's first. */
  onCalledOff?(rejection: Rejection): void;
  /** Called just before a failed task gives up its slot. */
  expectFailure?(): void;
  /** The task of this run has its result. Called once for each start, in the submitter's context. */
  settle(run: Run, fulfilled: boolean, value: unknown): void;
  /** Cuts it short, wherever it is. */
  stop(reason: Reason): void;
}

export function kindOf({ driver, terms }: Job): number {
  return terms.kind === 'default' ? 0 : driver.kinds.id(terms.kind);
}

export function stopIfUnwanted(job: Job): boolean {
  const { signal, deadline } = job.terms;
  const isLate = deadline < Infinity && deadline <= now();
  const reason = isAborted(signal) ? Reason.Cancelled : isLate ? Reason.Deadline : undefined;
  if (reason !== undefined) job.stop(reason);
  return reason !== undefined;
}

export function stopRun(job: Job, run: Run, reason: Reason): void {
  // One on credit that has not been called has no times yet.
  job.driver.prepare();
  const error = reason === Reason.Cancelled ? abortReason(job.terms.signal) : errorOfRun(job, run, reason);
  run.cutShort(error, outcomeOf(reason, run.attempts > 0));
}

/** Accounts for a task that the scheduler does not know as one. */
export function count(
  job: Job,
  key: string | undefined,
  outcome: Outcome,
  error: unknown,
  rejection?: Rejection,
): void {
  job.driver.send.count(kindOf(job), outcome);
  job.driver.observer?.turnedAway(job.terms, key, outcome, error, rejection);
}
