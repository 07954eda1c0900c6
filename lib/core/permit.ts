import type { Terms } from '../options/terms.js';
import type { Permit, TaskContext } from '../types.js';
import type { Driver } from './driver.js';
import type { Run } from './run.js';
import { TaskJob } from './task.js';

/** A task whose one attempt lasts until the caller releases it. */
export function acquire(driver: Driver, terms: Terms, resolve: (permit: Permit) => void, reject: () => void): void {
  const hold = (context: TaskContext): Promise<never> => {
    resolve(permitFor(job, job.run as Run, context));
    // The permit reports to the run itself, so that the slot is free when `release` returns.
    return new Promise(ignore);
  };
  const job = new TaskJob(driver, { ...terms, retry: undefined }, hold, ignore, reject);
  job.submit();
}

function permitFor(job: TaskJob, { onValue, onError }: Run, context: TaskContext): Permit {
  let held = true;
  const release = (error?: unknown): void => {
    if (!held) return;
    held = false;
    if (error === undefined || error === null) job.runInAsyncScope(onValue, undefined, undefined);
    else job.runInAsyncScope(onError, undefined, error);
  };
  return {
    get signal() {
      return context.signal;
    },
    release,
    charge: context.charge,
    [Symbol.dispose]: () => release(),
  };
}

function ignore(): void {}
