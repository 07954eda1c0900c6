import { now } from '../clock.js';
import type { Terms } from '../options/terms.js';
import { Blocker, Outcome, Reason } from '../protocol.js';
import type { Cost } from '../types.js';
import { Bill } from './bill.js';
import { Context } from './context.js';
import type { Driver } from './driver.js';
import { errorOfRun, warnAbandoned } from './failures.js';
import { diagnose } from './health.js';
import { type Job, kindOf, stopIfUnwanted, stopRun } from './job.js';
import { NO_KEY } from './keys.js';
import { runWithin } from './nesting.js';
import { planRetry } from './retry.js';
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
 * A task that has started: it calls the attempts, and ends the task exactly once, in `#end`.
 * Runs are reused, callbacks and all, so that a task allocates no closure.
 */
export class Run {
  id = ON_CREDIT;
  creditPosition = 0;
  /** For a batch: the item, its index, where the batch keeps this run, and the item's own cost. */
  item: unknown;
  index = 0;
  position = 0;
  cost: Cost | undefined;
  key: string | undefined;
  attempts = 0;
  /** How it began. */
  submittedAt = NaN;
  startedAt = NaN;
  running = 0;
  concurrency = NaN;
  waitedFor: Blocker | undefined;
  /** Of the attempt before. While a retry is awaited, the task ends with it if there is none. */
  lastError: unknown;
  /** How the attempt in flight reports back. */
  onValue!: (value: unknown) => void;
  onError!: (error: unknown) => void;

  readonly #driver: Driver;
  /** Until the task has its result. */
  #job: Job | undefined;
  #keyId = NO_KEY;
  #hasTimes = false;
  #phase = Phase.Waiting;
  /** Of the attempt in flight. */
  #context: Context | undefined;
  /** On credit: the report of its call, for when the scheduler hears of it. */
  #hasReport = false;
  #calledAt = NaN;
  #timesOutAt = Infinity;
  #hasTimeLimit = false;
  #lastOutcome = Outcome.Failed;
  /** Of a task that has ended while its attempt goes on. */
  #overrunTerms: Terms | undefined;

  constructor(driver: Driver) {
    this.#driver = driver;
    this.#listen();
  }

  /** Unless it is free. */
  get terms(): Terms | undefined {
    return this.#job?.terms ?? this.#overrunTerms;
  }

  /** Once it has been called. */
  get state(): 'running' | 'backing-off' | 'overrunning' {
    return this.#phase === Phase.Waiting ? 'backing-off' : this.#phase === Phase.Calling ? 'running' : 'overrunning';
  }

  noteTimes(submittedAt: number, startedAt: number): void {
    this.submittedAt = submittedAt;
    this.startedAt = startedAt;
    this.#hasTimes = true;
  }

  noteStart(
    submittedAt: number,
    startedAt: number,
    running: number,
    concurrency: number,
    waitedFor: Blocker | undefined,
  ): void {
    this.noteTimes(submittedAt, startedAt);
    this.running = running;
    this.concurrency = concurrency;
    this.waitedFor = waitedFor;
  }

  /** The key's id is this run's to release. */
  take(job: Job, key: string | undefined, keyId: number): void {
    this.#job = job;
    this.key = key;
    this.#keyId = keyId;
    this.attempts = 0;
    this.#hasReport = false;
  }

  attempt(): void {
    this.#job?.runInAsyncScope(this.#call, this, this.#job);
  }

  /** The first attempt of a task on credit. The `then` that defers this carries the submitter's context. */
  readonly attemptDeferred = (): void => {
    const job = this.#job;
    if (job === undefined) return;
    const time = now();
    // It found a slot, so it has not waited. Knowing better would cost every task a reading of the clock.
    if (this.#hasTimes) this.startedAt = time;
    else this.noteTimes(time, time);
    if (isTurnOverdue(time)) return afterTurn(() => job.runInAsyncScope(this.attemptDeferred));
    this.#call(job);
  };

  /** Whether the attempt that was given this context is still in flight. */
  isCalling(context: Context): boolean {
    return this.#context === context;
  }

  /** Tells the scheduler of a run that began on credit. */
  handOver(): void {
    const { credit, journal, runs } = this.#driver;
    const job = this.#job as Job;
    runs.adopt(this);
    if (!this.#hasTimes) this.noteTimes(now(), now());
    this.concurrency = credit.concurrency;
    journal.adopt(this.id, job.batchTicket, kindOf(job), job.terms.deadline, this.submittedAt, this.startedAt);
    if (this.#hasReport) journal.called(this.id, this.#calledAt, this.#timesOutAt);
  }

  /** Gives back a slot that is no longer wanted. */
  skip(): void {
    this.#driver.send.skip(this.id, undefined);
    this.#driver.runs.close(this);
  }

  announceRetry(delay: number): void {
    const job = this.#job;
    job?.runInAsyncScope(() => this.#driver.observer?.retry(this, job.terms, this.#lastOutcome, delay));
  }

  giveUp(): void {
    this.cutShort(this.lastError, this.#lastOutcome);
  }

  interrupt(reason: Reason): void {
    const job = this.#job;
    if (job === undefined) return;
    if (reason === Reason.TaskTimeout) job.runInAsyncScope(this.#timeOut, this);
    else if (reason === Reason.LeaseLost) stopRun(job, this, reason);
    else if (reason === Reason.CircuitOpen) this.#callOff(job);
    else job.stop(reason);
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
    const terms = this.terms as Terms;
    this.#driver.send.abandoned(this.id);
    this.#stopWaiting();
    warnAbandoned(this.#driver.name, terms);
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
    const { terms } = job;
    // Other tasks have run since this one was given its slot.
    if (terms.mayBeCutShort && stopIfUnwanted(job)) return;

    const driver = this.#driver;
    if (driver.cooldowns?.holds(this.#keyId)) return this.#postpone(job);

    const bill = driver.hasQuotas ? new Bill(driver, this.key, this.cost ?? terms.cost) : undefined;
    const needsReport = (terms.mayBeCutShort && terms.timeout < Infinity) || driver.credit.reportsCalls;
    const calledAt = needsReport ? now() : 0;
    const context = (this.#context = new Context(++this.attempts, bill ?? driver));
    this.#phase = Phase.Calling;
    let state: 'fulfilled' | 'rejected' | 'pending' = 'fulfilled';
    let result: unknown;
    try {
      result = driver.wrapsCalls ? this.#invokeWrapped(job, context) : job.invoke(this, context);
      if ((typeof result === 'object' && result !== null) || typeof result === 'function') {
        // Any other `then` might call back twice, and the second time this run is another task's.
        const promise = (result as Promise<unknown>).then === then ? (result as Promise<unknown>) : follow(result);
        void then.call(promise, this.onValue, this.onError);
        state = 'pending';
      }
    } catch (error) {
      result = error;
      state = 'rejected';
    }
    if (needsReport) this.#reportCall(calledAt, terms.timeout, bill);
    if (terms.mayBeCutShort && this.id === ON_CREDIT && state === 'pending') this.#noteTimeLimit(terms.deadline);
    if (state !== 'pending') this.#settled(state === 'fulfilled', result);
  }

  #invokeWrapped(job: Job, context: Context): unknown {
    const driver = this.#driver;
    const invoke = (): unknown => job.invoke(this, context);
    const call = driver.isReentrant ? () => runWithin({ driver, run: this, context }, invoke) : invoke;
    return driver.observer === undefined ? call() : driver.observer.call(this, job.terms, call);
  }

  #reportCall(calledAt: number, timeout: number, bill: Bill | undefined): void {
    const { credit, send } = this.#driver;
    // A rate counts a brief call from its return, so that no clock that the task reads shows two starts too close.
    const returnedAt = credit.reportsCalls ? now() : calledAt;
    this.#calledAt = returnedAt - calledAt < BRIEF_CALL ? returnedAt : calledAt;
    this.#timesOutAt = calledAt + timeout;
    this.#hasReport = true;
    if (this.id !== ON_CREDIT) send.called(this.id, this.#calledAt, this.#timesOutAt);
    bill?.confirm(this.#calledAt);
  }

  #postpone(job: Job): void {
    this.#driver.prepare();
    this.#driver.send.postpone(this.id);
    this.waitedFor = Blocker.Cooldown;
    job.onPostponed?.(this);
  }

  /** Its breaker has opened while it was postponed. It ends as a retry or a waiter would have. */
  #callOff(job: Job): void {
    if (this.attempts > 0) return this.giveUp();
    const [reason, outcome] = [Reason.CircuitOpen, Outcome.Refused];
    const retryAfterMs = Math.max(1, Math.ceil(this.#driver.breaker?.openFor ?? 0));
    const { submittedAt } = this;
    const waited = now() - submittedAt;
    job.onCalledOff?.({ reason, outcome, retryAfterMs, submittedAt, waited, blockedBy: Blocker.Breaker });
    this.cutShort(errorOfRun(job, this, reason, retryAfterMs), outcome);
  }

  #noteTimeLimit(deadline: number): void {
    const limit = Math.min(this.#hasReport ? this.#timesOutAt : Infinity, deadline);
    this.#hasTimeLimit = limit < Infinity;
    if (this.#hasTimeLimit) this.#driver.credit.noteTimeLimit(limit);
  }

  #settled(fulfilled: boolean, value: unknown): void {
    const job = this.#job;
    const wasOverrunning = this.#phase === Phase.Overrunning;
    this.#phase = Phase.Waiting;
    this.#context = undefined;
    if (job === undefined) {
      this.#overrunTerms = undefined;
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
    const driver = this.#driver;
    const isOverload = driver.adaptation?.isOverload(error);
    const isFailure = driver.breaker && diagnose(driver.breaker, error);
    // A hook may have aborted the task.
    if (this.#job !== job) return;
    if (isOverload !== undefined) driver.send.judge(this.id, isOverload);
    if (isFailure !== undefined) {
      driver.prepare();
      driver.send.diagnose(this.id, isFailure);
    }
    this.#failed(job, Outcome.Failed, error);
  }

  #timeOut(): void {
    const job = this.#job;
    const context = this.#context;
    if (job === undefined || this.#phase === Phase.Overrunning) return;
    // The attempt failed while this was on its way, and the scheduler holds the retry back until it has settled.
    if (context === undefined) return this.#driver.send.settled(this.id);
    const error = errorOfRun(job, this, Reason.TaskTimeout);
    this.#phase = Phase.Overrunning;
    Context.abort(context, error);
    if (this.#job === job) this.#failed(job, Outcome.TimedOut, error);
  }

  #failed(job: Job, outcome: Outcome, error: unknown): void {
    const { retry } = job.terms;
    if (retry === undefined) return this.#end(job, outcome, error);
    const { wantsRetry, pause, hookFailure } = planRetry(this.#driver, retry, this, error);
    // A hook may have aborted the task.
    if (this.#job !== job) return;
    if (hookFailure !== undefined) return this.#end(job, Outcome.Failed, hookFailure.error);
    if (!wantsRetry) return this.#end(job, outcome, error);
    this.lastError = error;
    this.#lastOutcome = outcome;
    if (!retry.holdSlot) this.#rest(job.terms.priority);
    this.#driver.send.retry(this.id, this.attempts, retry, pause);
  }

  #rest(priority: number): void {
    const driver = this.#driver;
    const ticket: number = driver.issueTicket({ retire: () => driver.tickets.free(ticket) });
    driver.send.rest(this.id, ticket, priority);
  }

  #end(job: Job, outcome: Outcome, value: unknown): void {
    const driver = this.#driver;
    const fulfilled = outcome === Outcome.Fulfilled;
    if (!fulfilled) job.expectFailure?.();
    const announce = driver.observer?.wantsRecords
      ? this.#record(job, outcome, fulfilled ? undefined : value)
      : undefined;
    const isOnCredit = this.id === ON_CREDIT;
    this.#job = this.lastError = undefined;
    const isPassed = !isOnCredit && fulfilled && job.batchTicket === undefined && driver.pass(this, job.terms, outcome);
    if (isOnCredit) this.#repay(job, outcome);
    else if (!isPassed) this.#report(job, outcome);
    job.settle(this, fulfilled, value);
    announce?.();
    // Last, so that the caller hears first, and what it submits then joins the same flush.
    if (isPassed) driver.callPassed();
    else if (!isOnCredit) driver.wake();
  }

  #record(job: Job, outcome: Outcome, error: unknown): (() => void) | undefined {
    if (this.id === ON_CREDIT) this.concurrency = this.#driver.credit.concurrency;
    return this.#driver.observer?.recordRun(this, job.terms, outcome, error);
  }

  #repay(job: Job, outcome: Outcome): void {
    const { credit, journal, keepsStats } = this.#driver;
    if (keepsStats) {
      const calledAt = this.#hasReport ? this.#calledAt : this.startedAt;
      journal.ran(kindOf(job), outcome, this.submittedAt, this.startedAt, calledAt, now());
    }
    credit.endRun(this, this.#hasTimeLimit);
    this.#hasTimeLimit = this.#hasTimes = false;
  }

  #report(job: Job, outcome: Outcome): void {
    const { journal } = this.#driver;
    this.#driver.prepare();
    if (this.#context !== undefined) {
      this.#overrunTerms = job.terms;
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
