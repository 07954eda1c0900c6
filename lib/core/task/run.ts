import { now } from '../../clock.js';
import type { CheckedOptions } from '../../options/task.js';
import { Blocker, Outcome, outcomeOf, Reason, type Rejection, type Retry } from '../../protocol.js';
import type { Cost } from '../../types.js';
import type { TaskEntry } from '../bridge/entries.js';
import type { Core } from '../core.js';
import { schedule, scheduleCall, type Step } from '../loop/ready.js';
import type { RunInfo } from '../ports.js';
import { Bill } from './bill.js';
import { Context } from './context.js';
import { errorOfRun, warnAbandoned } from './failures.js';
import { Parent, runWithin } from './nesting.js';
import { planRetry } from './retry.js';
import { type Abortable, abortReason, isAborted } from './signals.js';
import type { Submission } from './submission.js';
import { isExcused, judgeFailure, judgeOverload } from './verdicts.js';

/** A call that returns within this many milliseconds is brief. */
const BRIEF_CALL = 20;

const { then } = Promise.prototype;

/** A submission, as its runs reach it. It is no base class, because each level of inheritance adds a tenth to a task's cost. */
export interface Job extends Submission, Abortable {
  /** How long after its submission an attempt that a cooldown has caught may wait, apart from its deadline. */
  readonly longestWait?: number;
  /** Gives a run its item, before the first call, and may end it. Returns false if the run is not wanted. */
  prepare?(run: Run): boolean;
  /** Calls the user's function. */
  invoke(run: Run, context: Context): unknown;
  /** A breaker is about to end a task that a cooldown caught before its first call. */
  onCalledOff?(rejection: Rejection): void;
  /** Takes the result, if the run is to keep its slot and be prepared again. */
  keepSlot?(run: Run, value: unknown): boolean;
  /** The task has its result, and its slot is about to go to another. */
  onEnding(run: Run, fulfilled: boolean, value: unknown): void;
  /** The scheduler has been told of the task's end. Like `onEnding`, it is called once, in the submitter's context. */
  onEnded(run: Run, fulfilled: boolean, value: unknown): void;
  /** Cuts it short, wherever it is. */
  stop(reason: Reason): void;
}

/** What an attempt's error says of the downstream. */
interface Verdicts {
  readonly isOverload: boolean | undefined;
  readonly isFailure: boolean | undefined;
}

const NO_VERDICTS: Verdicts = { isOverload: undefined, isFailure: undefined };
const EXCUSED: Verdicts = { isOverload: false, isFailure: undefined };
const TIMED_OUT: Verdicts = { isOverload: true, isFailure: true };

/** A task that has started: it calls the attempts, and ends the task exactly once, in `#end`. */
export class Run implements TaskEntry, RunInfo, Step {
  declare readonly id: number;
  declare readonly options: CheckedOptions;
  declare key: string | undefined;
  declare weight: number;
  declare cost: Cost | undefined;
  declare attempts: number;
  declare readonly submittedAt: number;
  declare startedAt: number;
  declare readonly running: number;
  declare readonly concurrency: number;
  declare waitedFor: Blocker | undefined;
  declare rejection: Rejection | undefined;
  declare lastError: unknown;
  declare poolIndex: number;
  /** For a batch: the item, its index in the source, and where the batch keeps this run. */
  declare item: unknown;
  declare index: number;
  declare batchIndex: number;

  declare private readonly core: Core;
  /** It is dropped when the task has its result. */
  declare private job: Job | undefined;
  declare private readonly deadline: number;
  /** The context of the attempt in flight, which also tells its result from that of one that was abandoned. */
  declare private context: Context | undefined;
  /** The attempt in flight was aborted, so its result is ignored. */
  declare private isOverrunning: boolean;
  /** A cooldown has sent the attempt back to the queue. */
  declare private isDeferred: boolean;
  declare private isPrepared: boolean;
  declare private lastOutcome: Outcome;

  constructor(job: Job, id: number, submittedAt: number, deadline: number, running: number, waitedFor?: Blocker) {
    const { core, options } = job;
    this.id = id;
    this.options = options;
    this.key = options.key;
    this.weight = options.weight;
    this.cost = options.cost;
    this.attempts = 0;
    this.submittedAt = submittedAt;
    this.startedAt = submittedAt;
    this.running = running;
    this.concurrency = core.bridge.concurrency;
    this.waitedFor = waitedFor;
    this.rejection = undefined;
    this.lastError = undefined;
    this.poolIndex = 0;
    this.item = undefined;
    this.index = 0;
    this.batchIndex = 0;
    this.core = core;
    this.job = job;
    this.deadline = deadline;
    this.context = undefined;
    this.isOverrunning = false;
    this.isDeferred = false;
    this.isPrepared = job.prepare === undefined;
    this.lastOutcome = Outcome.Failed;
    core.runs.add(this);
    schedule(this);
  }

  get state(): RunInfo['state'] {
    return this.context === undefined ? 'backing-off' : this.isOverrunning ? 'overrunning' : 'running';
  }

  onStart(): this {
    schedule(this);
    return this;
  }

  onDefer(): void {
    this.isDeferred = true;
  }

  onBackoff(delay: number): void {
    this.later(() => this.core.observer?.retry(this, this.lastOutcome, delay));
  }

  onGiveUp(): void {
    this.later(() => this.cutShort(this.lastError, this.lastOutcome));
  }

  onInterrupt(reason: Reason, rejection: Rejection | undefined): void {
    const { context } = this;
    this.rejection = rejection;
    this.later((job) => {
      if (reason === Reason.TaskTimeout) this.timeOut(job, context);
      else if (reason === Reason.LeaseLost || reason === Reason.Deadlock) this.stop(reason);
      else if (reason === Reason.CircuitOpen) this.callOff(job, rejection as Rejection);
      else job.stop(reason);
    });
  }

  onAbandon(): void {
    const { context } = this;
    scheduleCall(() => {
      if (context === undefined || context !== this.context) return;
      this.returned(true);
      warnAbandoned(this.core.name, this.options);
    });
  }

  onCrash(error: Error): void {
    this.later(() => this.cutShort(error, Outcome.Failed));
  }

  /** Makes the next attempt. */
  step(time: number): void {
    this.job?.runInAsyncScope(this.attempt, this, this.job, time);
  }

  /** The attempt that was given this context has settled. */
  settle(context: Context, fulfilled: boolean, value: unknown): void {
    if (context !== this.context) return;
    if (this.isOverrunning) return this.returned(false);
    const job = this.job as Job;
    this.context = undefined;
    if (!fulfilled) return this.threw(job, context, value);
    if (job.keepSlot === undefined || !job.keepSlot(this, value)) return this.end(job, Outcome.Fulfilled, value);
    this.attempts = 0;
    this.isPrepared = false;
    schedule(this);
  }

  /** The attempt that was given this context, as a parent of what is submitted within it. */
  asParent(context: Context): Parent {
    return new Parent(this.core, this.id, () => this.context === context);
  }

  /** Ends this task alone, with the pool's error for `reason`. */
  stop(reason: Reason): void {
    const { job } = this;
    if (job === undefined) return;
    const error = reason === Reason.Cancelled ? abortReason(this.options.signal) : errorOfRun(job, this, reason);
    this.cutShort(error, outcomeOf(reason, this.attempts > 0));
  }

  /** Ends the task now. The slot stays taken while an attempt is in flight. */
  cutShort(error: unknown, outcome: Outcome): void {
    const { job, context } = this;
    job?.runInAsyncScope(() => {
      this.isOverrunning = context !== undefined;
      this.end(job, outcome, error, isExcused(context) ? EXCUSED : NO_VERDICTS);
      if (context !== undefined) Context.abort(context, error);
    });
  }

  /** Does `work` from the ready list, in the submitter's context, unless the task has ended by then. */
  private later(work: (job: Job) => void): void {
    scheduleCall(() => this.job?.runInAsyncScope(work, undefined, this.job));
  }

  private attempt(job: Job, time: number): void {
    if (!this.isPrepared) {
      this.isPrepared = true;
      if (job.prepare?.(this) === false) return this.skip();
      if (this.job === undefined) return;
    }
    const { core, options } = this;
    const { bridge } = core;
    // Other code has run since this attempt was given its slot.
    if (options.signal !== undefined && isAborted(options.signal)) return job.stop(Reason.Cancelled);
    if (time >= this.deadline || (this.isDeferred && time >= this.waitEnd(job))) return job.stop(Reason.Deadline);
    if (time < bridge.coolingUntil && this.defer(job, time)) return;

    const bill = core.quotas.areUsed ? new Bill(core, this.key, this.cost) : undefined;
    if (this.attempts++ === 0) this.startedAt = time;
    const context = (this.context = new Context(this.attempts, bill ?? core.quotas));
    let state: 'fulfilled' | 'rejected' | 'pending' = 'fulfilled';
    let result: unknown;
    try {
      const isWrapped = core.settings.isReentrant || core.observer?.isTracing === true;
      result = isWrapped ? this.invokeWrapped(job, context) : job.invoke(this, context);
      if ((typeof result === 'object' && result !== null) || typeof result === 'function') {
        // Any other `then` might call back at once, or twice.
        const promise = (result as Promise<unknown>).then === then ? (result as Promise<unknown>) : follow(result);
        void then.call(
          promise,
          (value) => this.settle(context, true, value),
          (error) => this.settle(context, false, error),
        );
        state = 'pending';
      }
    } catch (error) {
      result = error;
      state = 'rejected';
    }
    if (bridge.countsCalls || options.timeout < Infinity) this.reportCall(time, bill);
    if (state !== 'pending') this.settle(context, state === 'fulfilled', result);
  }

  /** Gives back a slot that is no longer wanted. It is not counted as a task. */
  private skip(): void {
    this.job = undefined;
    this.report(now(), undefined, NO_VERDICTS, undefined);
  }

  private invokeWrapped(job: Job, context: Context): unknown {
    const { observer, settings } = this.core;
    const invoke = (): unknown => job.invoke(this, context);
    const call = settings.isReentrant ? () => runWithin(this.asParent(context), invoke) : invoke;
    return observer?.isTracing ? observer.trace(this, call) : call();
  }

  /** Returns whether a cooldown has sent the attempt back to the queue. */
  private defer(job: Job, time: number): boolean {
    this.isDeferred = false;
    this.core.bridge.send.checkCooldown(time, this.id, this.waitEnd(job));
    if (this.isDeferred) this.waitedFor = Blocker.Cooldown;
    return this.isDeferred;
  }

  private waitEnd(job: Job): number {
    return this.submittedAt + (job.longestWait ?? Infinity);
  }

  private reportCall(calledAt: number, bill: Bill | undefined): void {
    const { bridge } = this.core;
    // A rate counts a brief call from its return, so that no clock that the task reads shows two starts too close.
    const returnedAt = bridge.countsCalls ? now() : calledAt;
    const at = returnedAt - calledAt < BRIEF_CALL ? returnedAt : calledAt;
    bridge.send.called(returnedAt, this.id, at, calledAt + this.options.timeout);
    bill?.confirm(at);
  }

  /** A breaker has opened while a cooldown held the attempt back. It ends as a retry or a waiter would have. */
  private callOff(job: Job, rejection: Rejection): void {
    if (this.attempts > 0) return this.cutShort(this.lastError, this.lastOutcome);
    job.onCalledOff?.(rejection);
    this.stop(rejection.reason);
  }

  private timeOut(job: Job, context: Context | undefined): void {
    if (context === undefined || context !== this.context || this.isOverrunning) return;
    const error = errorOfRun(job, this, Reason.TaskTimeout);
    this.isOverrunning = true;
    const verdicts = isExcused(context) ? EXCUSED : TIMED_OUT;
    Context.abort(context, error);
    this.failed(job, Outcome.TimedOut, error, verdicts);
  }

  private threw(job: Job, context: Context, error: unknown): void {
    if (isExcused(context)) return this.failed(job, Outcome.Failed, error, EXCUSED);
    const { adaptive, breaker } = this.core.settings;
    const verdicts = {
      isOverload: adaptive && judgeOverload(adaptive, error),
      isFailure: breaker && judgeFailure(breaker, error),
    };
    this.failed(job, Outcome.Failed, error, verdicts);
  }

  /** Hooks and abort listeners may have ended the task, here or on the way here. */
  private failed(job: Job, outcome: Outcome, error: unknown, verdicts: Verdicts): void {
    const { core, attempts } = this;
    const { retry } = this.options;
    if (this.job === undefined) return;
    if (retry === undefined) return this.end(job, outcome, error, verdicts);
    const { wantsRetry, after, hookFailure } = planRetry(retry, attempts, error);
    const cooldown = after === undefined || after === Infinity ? undefined : retry.cooldown;
    // One odd header must not stop every other task for longer than this one would have waited.
    const pause = Math.min(after ?? 0, retry.maxDelay);
    if (cooldown === 'shared') core.shared?.coolDownAll(pause);
    // The cooldown and the delay count from one reading of the clock, so that they end together.
    const time = now();
    if (cooldown === 'pool' || (cooldown === 'key' && this.key !== undefined)) {
      core.coolDown(pause, cooldown === 'key' ? this.key : undefined, time);
    }
    if (this.job === undefined) return;
    if (hookFailure !== undefined) return this.end(job, Outcome.Failed, hookFailure.error, verdicts);
    if (!wantsRetry) return this.end(job, outcome, error, verdicts);
    this.lastError = error;
    this.lastOutcome = outcome;
    this.report(time, outcome, verdicts, { attempt: attempts, backoff: retry, after, holdsSlots: retry.holdSlot });
  }

  private end(job: Job, outcome: Outcome, value: unknown, verdicts = NO_VERDICTS): void {
    const { observer } = this.core;
    const fulfilled = outcome === Outcome.Fulfilled;
    this.job = this.lastError = undefined;
    const announce = observer?.wantsRecords
      ? observer.recordRun(this, outcome, fulfilled ? undefined : value)
      : undefined;
    job.onEnding(this, fulfilled, value);
    if (this.key !== undefined && this.core.keys?.callsHooks)
      job.runInAsyncScope(this.core.reviewKey, this.core, this.key);
    this.report(now(), outcome, verdicts, undefined);
    job.onEnded(this, fulfilled, value);
    announce?.();
    // If this end has moved the breaker or the limit, listeners hear of that before the caller goes on.
    this.core.announce();
  }

  private report(time: number, outcome: Outcome | undefined, verdicts: Verdicts, retry: Retry | undefined): void {
    const { id, isOverrunning } = this;
    const { isOverload, isFailure } = verdicts;
    const calledAt = this.attempts > 0 ? this.startedAt : undefined;
    const send = retry === undefined && !isOverrunning ? this.leave() : this.core.bridge.send;
    send.end(time, id, { outcome, calledAt, isOverrunning, isOverload, isFailure }, retry);
  }

  /** The overrunning attempt has settled, or has been abandoned. */
  private returned(isAbandoned: boolean): void {
    this.context = undefined;
    this.isOverrunning = false;
    (this.job === undefined ? this.leave() : this.core.bridge.send).returned(now(), this.id, isAbandoned);
  }

  /** Returns the sender of this task's last command. */
  private leave(): Core['bridge']['send'] {
    this.core.runs.delete(this);
    return this.core.bridge.sendLast(this.id);
  }
}

function follow(thenable: unknown): Promise<unknown> {
  return new Promise((resolve) => resolve(thenable));
}
