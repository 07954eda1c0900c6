import type { PoolError } from '../errors.js';
import type { Terms } from '../options/terms.js';
import type { Offer, Task } from '../types.js';
import type { Driver } from './driver.js';
import { NO_TICKET } from './job.js';
import { TaskJob } from './task.js';

/** A task whose caller hears at once whether it was admitted. */
class OfferJob extends TaskJob {
  /** Straight after `submit`: the error, if it was refused on arrival. */
  refusal(): PoolError | undefined {
    const rejection = this.ticket === NO_TICKET ? undefined : this.driver.status().refusal;
    return rejection && (this.turnAway(rejection) as PoolError);
  }

  protected override resolver(): undefined {}
}

export function offer<T>(driver: Driver, terms: Terms, task: Task<T>): Offer<T> {
  let settle: (result: PromiseSettledResult<T>) => void;
  const settled = new Promise<PromiseSettledResult<T>>((resolve) => (settle = resolve));
  const onValue = (value: T): void => settle({ status: 'fulfilled', value });
  const job = new OfferJob(driver, terms, task, onValue, (reason) => settle({ status: 'rejected', reason }));
  job.submit();
  const error = job.refusal();
  if (error === undefined) return { accepted: true, settled };
  if (driver.stacks?.claim(error, job) && Object.isExtensible(error)) Error.captureStackTrace(error, offer);
  return { accepted: false, error };
}
