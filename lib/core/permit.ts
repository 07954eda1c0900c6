import { type Lender, WITHIN } from '../internal.js';
import type { Terms } from '../options/terms.js';
import { Reason, type Rejection } from '../protocol.js';
import type { Permit } from '../types.js';
import type { Context } from './context.js';
import type { Driver } from './driver.js';
import { runWithin } from './nesting.js';
import type { Run } from './run.js';
import { TaskJob } from './task.js';

/** A task whose one attempt lasts until the caller releases it. */
class PermitJob extends TaskJob {
  declare onGrant: (permit: Permit) => void;
  /** The pool's `totalTimeout` bounds only the wait, so the scheduler knows it as a `maxWait`. */
  declare totalTimeout: number;
  declare wasPostponed: boolean;

  /** It has its slot, so `maxWait` no longer applies. */
  onPostponed(run: Run): void {
    this.wasPostponed = true;
    this.driver.send.setDeadline(run.id, Math.min(this.terms.deadline, run.submittedAt + this.totalTimeout));
  }

  override invoke(run: Run, context: Context): unknown {
    if (this.wasPostponed) this.driver.send.setDeadline(run.id, this.terms.deadline);
    this.onGrant(permitFor(this, run, context));
    // The permit reports to the run itself, so that the slot is free when `release` returns.
    return new Promise(ignore);
  }

  override reject(rejection: Rejection): void {
    const isLate = this.terms.maxWait === this.totalTimeout && rejection.reason === Reason.QueueTimeout;
    super.reject(isLate ? { ...rejection, reason: Reason.Deadline } : rejection);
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
  job.wasPostponed = false;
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
