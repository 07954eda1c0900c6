import { type Lender, WITHIN } from '../internal.js';
import type { Terms } from '../options/terms.js';
import { Reason, type Rejection } from '../protocol.js';
import type { Permit } from '../types.js';
import type { Context } from './context.js';
import type { Driver } from './driver.js';
import { runWithin } from './nesting.js';
import type { Run } from './run.js';
import { type Callback, TaskJob } from './task.js';

/** A task whose one attempt lasts until the caller releases it. */
class PermitJob extends TaskJob {
  /** Until it has been granted. */
  declare onGrant: ((permit: Permit) => void) | undefined;
  /** The pool's `totalTimeout` bounds only the wait, so the scheduler knows it as a `maxWait`. */
  declare totalTimeout: number;
  /** While it is postponed, `terms` has the deadline of its wait, and these are the ones to go back to. */
  declare ownTerms: Terms | undefined;

  /** It has its slot, so `maxWait` no longer applies. */
  onPostponed(run: Run): void {
    const own = (this.ownTerms ??= this.terms);
    const deadline = Math.min(own.deadline, run.submittedAt + this.totalTimeout);
    this.setTerms(run, { ...own, deadline, mayBeCutShort: true });
  }

  override invoke(run: Run, context: Context): unknown {
    if (this.ownTerms !== undefined) this.setTerms(run, this.ownTerms);
    this.onGrant?.(permitFor(this, run, context));
    this.onGrant = undefined;
    // The permit reports to the run itself, so that the slot is free when `release` returns.
    return new Promise(ignore);
  }

  override reject(rejection: Rejection): void {
    const isLate = this.terms.maxWait === this.totalTimeout && rejection.reason === Reason.QueueTimeout;
    super.reject(isLate ? { ...rejection, reason: Reason.Deadline } : rejection);
  }

  protected override resolver(): Callback | undefined {
    return this.onGrant;
  }

  private setTerms(run: Run, terms: Terms): void {
    this.terms = terms;
    // `send` would tell the time first, and by then the deadline that this lifts might have passed.
    this.driver.journal.setDeadline(run.id, terms.deadline);
    this.driver.wake();
  }
}

export function acquire(
  driver: Driver,
  terms: Terms,
  totalTimeout: number,
  resolve: (permit: Permit) => void,
  reject: () => void,
): void {
  const maxWait = Math.min(terms.maxWait, totalTimeout);
  const job = new PermitJob(driver, { ...terms, maxWait, retry: undefined }, ignore, ignore, reject);
  job.onGrant = resolve;
  job.totalTimeout = totalTimeout;
  job.ownTerms = undefined;
  job.submit();
}

function permitFor(job: TaskJob, run: Run, context: Context): Permit {
  const { onValue, onError } = run;
  const { driver } = job;
  let held = true;
  const release = (error?: unknown): void => {
    if (!held) return;
    held = false;
    if (error === undefined || error === null) job.runInAsyncScope(onValue, undefined, undefined);
    else job.runInAsyncScope(onError, undefined, error);
  };
  const permit: Permit & Lender = {
    get signal() {
      return context.signal;
    },
    release,
    charge: context.charge,
    [Symbol.dispose]: () => release(),
  };
  if (driver.isReentrant) permit[WITHIN] = (work) => runWithin({ driver, run, context }, work);
  return permit;
}

function ignore(): void {}
