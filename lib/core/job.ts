import { AsyncResource } from 'node:async_hooks';
import { now } from '../clock.js';
import type { Terms } from '../options/terms.js';
import { type Outcome, outcomeOf, Reason } from '../protocol.js';
import type { Context } from './context.js';
import type { Driver } from './driver.js';
import type { Run } from './run.js';
import { type Abortable, abortReason, isAborted } from './signals.js';

export const NO_TICKET = -1;

/** A submission: one task or one batch. As an AsyncResource it carries its submitter's context. */
export abstract class Job extends AsyncResource implements Abortable {
  declare readonly driver: Driver;
  declare readonly terms: Terms;

  constructor(driver: Driver, terms: Terms) {
    super('spillway.task');
    this.driver = driver;
    this.terms = terms;
  }

  /** Calls the user's function. */
  abstract invoke(run: Run, context: Context): unknown;
  /** The task of this run has its result. Called once for each start, in the submitter's context. */
  abstract settle(run: Run, fulfilled: boolean, value: unknown): void;
  /** Cuts it short, wherever it is. */
  abstract stop(reason: Reason): void;
  abstract onAbort(): void;

  get kind(): number {
    return this.driver.kinds.id(this.terms.kind);
  }

  get batchTicket(): number | undefined {
    return undefined;
  }

  /** As in scope.ts. */
  hasRef(): boolean {
    return false;
  }

  /** Called just before a failed task gives up its slot. */
  expectFailure(): void {}

  stopIfUnwanted(): boolean {
    const { signal, deadline } = this.terms;
    const isLate = (): boolean => deadline < Infinity && deadline <= now();
    const reason = isAborted(signal) ? Reason.Cancelled : isLate() ? Reason.Deadline : undefined;
    if (reason !== undefined) this.stop(reason);
    return reason !== undefined;
  }

  stopRun(run: Run, reason: Reason): void {
    const started = run.attempts > 0;
    run.cutShort(this.errorFor(reason, started), outcomeOf(reason, started));
  }

  protected errorFor(reason: Reason, started: boolean, retryAfterMs?: number): unknown {
    return reason === Reason.Cancelled
      ? abortReason(this.terms.signal)
      : this.driver.error(reason, started, retryAfterMs);
  }

  /** Accounts for a task that the scheduler does not know as one. */
  protected count(key: string | undefined, outcome: Outcome, error: unknown, submittedAt?: number): void {
    this.driver.send.count(this.kind, outcome);
    this.driver.observer?.turnedAway(this.terms, key, outcome, error, submittedAt);
  }
}
