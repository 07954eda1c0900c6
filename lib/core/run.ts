import { now } from '../clock.js';
import { checkVerdict } from '../options/check.js';
import { exactPause } from '../options/retry.js';
import { Outcome, Reason } from '../protocol.js';
import { warn } from '../warnings.js';
import { Context } from './context.js';
import type { Driver } from './driver.js';
import type { Job } from './job.js';
import { NO_KEY } from './keys.js';
import { afterTurn, isTurnOverdue } from './turns.js';

const BRIEF_CALL = 20;
/** The id of a run that the scheduler does not know of yet. */
const ON_CREDIT = -1;

const { then } = Promise.prototype;

const enum Phase {
  /** It has yet to be called, or awaits a retry, or is free. */
  Waiting,
  Calling,
  /** The attempt in flight was aborted, so its result is ignored. */
  Overrunning,
}

/**
 * A task that holds a slot: it calls the attempts, and ends the task exactly once, in `#end`.
 * Runs are reused, callbacks and all, so that a task allocates no closure.
 */
export class Run {
  id = ON_CREDIT;
  creditPosition = 0;
  /** For a batch: the item, its index, and where the batch keeps this run. */
  item: unknown;
  index = 0;
  position = 0;
  key: string | undefined;
  attempts = 0;
  /** How it began. */
  submittedAt = NaN;
  startedAt = NaN;
  running = 0;
  concurrency = NaN;
  /** How the attempt in flight reports back. */
  onValue!: (value: unknown) => void;
  onError!: (error: unknown) => void;

  readonly #driver: Driver;
  /** Until the task has its result. */
  #job: Job | undefined;
  #keyId = NO_KEY;
  #phase = Phase.Waiting;
  /** Of the attempt in flight. */
  #context: Context | undefined;
  /** On credit: the report of its call, for when the scheduler hears of it. NaN until the call has returned. */
  #calledAt = NaN;
  #timesOutAt = Infinity;
  #hasTimeLimit = false;
  /** While a retry is awaited: how the task ends if there is none. */
  #lastError: unknown;
  #lastOutcome = Outcome.Failed;

  constructor(driver: Driver) {
    this.#driver = driver;
    this.#listen();
  }

  noteStart(submittedAt: number, startedAt: number, running: number, concurrency: number): void {
    this.submittedAt = submittedAt;
    this.startedAt = startedAt;
    this.running = running;
    this.concurrency = concurrency;
  }

  /** The key's id is this run's to release. */
  take(job: Job, key: string | undefined, keyId: number): void {
    this.#job = job;
    this.key = key;
    this.#keyId = keyId;
    this.attempts = 0;
    this.#calledAt = NaN;
  }

  attempt(): void {
    this.#lastError = undefined;
    this.#job?.runInAsyncScope(this.#call, this, this.#job);
  }

  /** The first attempt of a task on credit. The `then` that defers this carries the submitter's context. */
  readonly attemptDeferred = (): void => {
    const job = this.#job;
    if (job === undefined) return;
    const time = now();
    if (isTurnOverdue(time)) return afterTurn(() => job.runInAsyncScope(this.attemptDeferred));
    this.startedAt = time;
    this.#call(job);
  };

  /** Tells the scheduler of a run that began on credit. */
  handOver(): void {
    const { journal, runs } = this.#driver;
    const job = this.#job as Job;
    runs.adopt(this);
    journal.adopt(this.id, job.batchTicket, job.kind, job.terms.deadline, this.submittedAt, this.startedAt);
    if (!Number.isNaN(this.#calledAt)) journal.called(this.id, this.#calledAt, this.#timesOutAt);
  }

  /** Gives back a slot that is no longer wanted. */
  skip(): void {
    this.#driver.send.skip(this.id, undefined);
    this.#driver.runs.close(this);
  }

  announceRetry(delay: number): void {
    const job = this.#job;
    job?.runInAsyncScope(() => this.#driver.observer?.retry(job.terms, this.attempts, delay, this.#lastError));
  }

  giveUp(): void {
    this.cutShort(this.#lastError, this.#lastOutcome);
  }

  interrupt(reason: Reason): void {
    if (reason === Reason.TaskTimeout) this.#job?.runInAsyncScope(this.#timeOut, this);
    else if (reason === Reason.LeaseLost) this.#job?.stopRun(this, reason);
    else this.#job?.stop(reason);
  }

  /** Ends the task now. The slot stays taken while an attempt is in flight. */
  cutShort(error: unknown, outcome: Outcome): void {
    const job = this.#job;
    job?.runInAsyncScope(() => {
      const context = this.#context;
      this.#driver.prepare();
      if (context !== undefined) this.#phase = Phase.Overrunning;
      this.#end(job, outcome, error);
      if (context !== undefined) Context.abort(context, error);
    });
  }

  abandon(): void {
    if (this.#phase !== Phase.Overrunning) return;
    const message = `A task of '${this.#driver.name}' ignored its abort for longer than abortGrace and was abandoned`;
    this.#driver.send.abandoned(this.id);
    this.#stopWaiting();
    warn('SPILLWAY_TASK_ABANDONED', message);
  }

  crash(error: Error): void {
    this.cutShort(error, Outcome.Failed);
    if (this.#phase === Phase.Overrunning) this.#stopWaiting();
  }

  #listen(): void {
    const onValue = (value: unknown): void => {
      if (this.onValue === onValue) this.#settled(true, value);
    };
    this.onValue = onValue;
    this.onError = (error) => {
      if (this.onValue === onValue) this.#settled(false, error);
    };
  }

  #stopWaiting(): void {
    this.#listen();
    this.#settled(false, undefined);
  }

  #call(job: Job): void {
    const { signal, deadline, timeout } = job.terms;
    // Other tasks have run since this one was given its slot.
    if ((signal !== undefined || deadline < Infinity) && job.stopIfUnwanted()) return;

    const calledAt = timeout < Infinity || this.#driver.credit.reportsCalls ? now() : NaN;
    const context = (this.#context = new Context(++this.attempts));
    this.#phase = Phase.Calling;
    let state: 'fulfilled' | 'rejected' | 'pending' = 'fulfilled';
    let result: unknown;
    try {
      result = job.invoke(this, context);
      if ((typeof result === 'object' && result !== null) || typeof result === 'function') {
        // Any other `then` might call back twice, and the second time this run is another task's.
        void then.call(
          result instanceof Promise && result.then === then ? result : follow(result),
          this.onValue,
          this.onError,
        );
        state = 'pending';
      }
    } catch (error) {
      result = error;
      state = 'rejected';
    }
    if (!Number.isNaN(calledAt) || deadline < Infinity) this.#reportCall(calledAt, timeout, deadline);
    if (state !== 'pending') this.#settled(state === 'fulfilled', result);
  }

  #reportCall(calledAt: number, timeout: number, deadline: number): void {
    const { credit, send } = this.#driver;
    this.#timesOutAt = Infinity;
    if (!Number.isNaN(calledAt)) {
      // A rate counts a brief call from its return, so that no clock that the task reads shows two starts too close.
      const returnedAt = credit.reportsCalls ? now() : calledAt;
      this.#calledAt = returnedAt - calledAt < BRIEF_CALL ? returnedAt : calledAt;
      this.#timesOutAt = calledAt + timeout;
      if (this.id !== ON_CREDIT) send.called(this.id, this.#calledAt, this.#timesOutAt);
    }
    const limit = Math.min(this.#timesOutAt, deadline);
    this.#hasTimeLimit = this.id === ON_CREDIT && limit < Infinity;
    if (this.#hasTimeLimit) credit.noteTimeLimit(limit);
  }

  #settled(fulfilled: boolean, value: unknown): void {
    const job = this.#job;
    const wasOverrunning = this.#phase === Phase.Overrunning;
    this.#phase = Phase.Waiting;
    this.#context = undefined;
    if (job === undefined) {
      this.#driver.send.finish(this.id, Outcome.Cancelled);
      this.#release();
    } else if (wasOverrunning) {
      this.#driver.send.settled(this.id);
    } else if (fulfilled) {
      this.#end(job, Outcome.Fulfilled, value);
    } else {
      this.#threw(job, value);
    }
  }

  #threw(job: Job, error: unknown): void {
    const isOverload = this.#driver.adaptation?.isOverload(error);
    // The hook may have aborted the task.
    if (this.#job !== job) return;
    if (isOverload !== undefined) this.#driver.send.judge(this.id, isOverload);
    this.#failed(job, Outcome.Failed, error);
  }

  #timeOut(): void {
    const job = this.#job;
    const context = this.#context;
    if (job === undefined || this.#phase === Phase.Overrunning) return;
    // The attempt failed while this was on its way, and the scheduler holds the retry back until it has settled.
    if (context === undefined) return this.#driver.send.settled(this.id);
    const error = this.#driver.error(Reason.TaskTimeout, true);
    this.#phase = Phase.Overrunning;
    Context.abort(context, error);
    if (this.#job === job) this.#failed(job, Outcome.TimedOut, error);
  }

  #failed(job: Job, outcome: Outcome, error: unknown): void {
    const { retry } = job.terms;
    let wantsRetry = retry !== undefined && this.attempts <= retry.retries;
    let pause: number | undefined;
    try {
      wantsRetry &&= checkVerdict('retry.when', retry?.when(error, this.attempts));
      if (wantsRetry) pause = exactPause(retry?.after?.(error));
    } catch (hookError) {
      [wantsRetry, error, outcome] = [false, hookError, Outcome.Failed];
    }
    // A hook may have aborted the task.
    if (this.#job !== job) return;
    if (retry === undefined || !wantsRetry) return this.#end(job, outcome, error);
    this.#lastError = error;
    this.#lastOutcome = outcome;
    this.#driver.send.clock(now());
    this.#driver.send.retry(this.id, this.attempts, retry, pause);
  }

  #end(job: Job, outcome: Outcome, value: unknown): void {
    const driver = this.#driver;
    const fulfilled = outcome === Outcome.Fulfilled;
    if (!fulfilled) job.expectFailure();
    const isOnCredit = this.id === ON_CREDIT;
    this.#job = this.#lastError = undefined;
    if (isOnCredit) this.#repay(job, outcome);
    else this.#report(outcome);
    if (driver.observer?.wantsRecords) {
      const announce = driver.observer.recordRun(this, job.terms, outcome, fulfilled ? undefined : value);
      job.settle(this, fulfilled, value);
      announce();
    } else {
      job.settle(this, fulfilled, value);
    }
    // Last, so that what the caller submits on hearing the result joins the same flush.
    if (!isOnCredit) driver.wake();
  }

  #repay(job: Job, outcome: Outcome): void {
    const { credit, journal, keepsStats } = this.#driver;
    if (keepsStats) {
      const calledAt = Number.isNaN(this.#calledAt) ? this.startedAt : this.#calledAt;
      journal.ran(job.kind, outcome, this.submittedAt, this.startedAt, calledAt, now());
    }
    credit.endRun(this, this.#hasTimeLimit);
    this.#hasTimeLimit = false;
  }

  #report(outcome: Outcome): void {
    const { journal } = this.#driver;
    this.#driver.prepare();
    if (this.#context !== undefined) {
      journal.clock(now());
      return journal.detach(this.id, outcome);
    }
    if (this.attempts > 0) journal.finish(this.id, outcome);
    else journal.skip(this.id, outcome);
    this.#release();
  }

  #release(): void {
    this.#driver.runs.close(this);
    this.#driver.keys?.release(this.#keyId);
  }
}

function follow(thenable: unknown): Promise<unknown> {
  return new Promise((resolve) => resolve(thenable));
}
