import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';
import { noteOptions } from './options.mjs';

/** Its store is the submission, which is how a task or an event is traced to its caller. */
export const submitter = new AsyncLocalStorage();

/** One call that gives a pool work: a task, a permit or a batch. A private pool's has no `subject`. */
export class Submission {
  /** The `settled` events that came in its context. */
  records = [];
  isSettled = false;
  /** Only for a batch: its own limit, and what it runs. */
  limit = Infinity;
  occupancy;

  constructor(round, subject, options) {
    this.round = round;
    this.subject = subject;
    this.options = options;
    this.submittedAt = round.clock.latest;
    this.cameAfterClose = subject?.isClosed;
    this.limitPosition = subject?.limits.position;
    this.rateLog = subject?.rateLog;
    this.quotaLogs = subject?.allowances.quotaLogs;
    this.retries = (options?.retry ?? subject?.options.retry)?.retries ?? 0;
    noteOptions(options);
  }

  /** `audit` is called at the end of the round, when any second ending would have come. */
  follow(submit, audit) {
    const { round, subject } = this;
    round.audits.push(audit);
    subject?.open.add(this);
    // Before Node 24, `run` overwrites the store of the current resource, which inside a task is that task's own.
    const answer = new AsyncResource('submission').runInAsyncScope(() => submitter.run(this, submit));
    round.await(this, answer, () => {
      this.isSettled = true;
      subject?.open.delete(this);
    });
  }
}
