import { AsyncResource } from 'node:async_hooks';
import { now } from '../clock.js';
import type { Terms } from '../options/terms.js';
import { Outcome, Reason, type Rejection } from '../protocol.js';
import type { Task } from '../types.js';
import type { Context } from './context.js';
import { type Driver, resolved } from './driver.js';
import { errorFor } from './failures.js';
import type { Movable } from './ids.js';
import { count, type Job, kindOf, NO_TICKET, stopRun } from './job.js';
import { NO_KEY } from './keys.js';
import { retainKey } from './requirements.js';
import type { Run } from './run.js';
import { abortReason, isAborted, unwatchSignal, watchSignal } from './signals.js';
import type { TicketHolder } from './tickets.js';

export type Callback = (value: never) => void;

/** One function, and the caller who waits for it. */
export class TaskJob extends AsyncResource implements Job, Movable, TicketHolder {
  declare readonly driver: Driver;
  declare terms: Terms;
  declare protected readonly task: Task<unknown>;
  declare private readonly onValue: Callback;
  /** Until the caller has had an answer. */
  declare private onError: Callback | undefined;
  declare ticket: number;
  declare private keyId: number;
  declare run: Run | undefined;

  constructor(driver: Driver, terms: Terms, task: Task<unknown>, onValue: Callback, onError: Callback) {
    super('spillway.task');
    this.driver = driver;
    this.terms = terms;
    this.task = task;
    this.onValue = onValue;
    this.onError = onError;
    this.ticket = NO_TICKET;
    this.keyId = NO_KEY;
    this.run = undefined;
  }

  /** As in scope.ts. */
  hasRef(): boolean {
    return false;
  }

  submit(): void {
    const { driver, terms } = this;
    if (terms.signal !== undefined && !this.watch(terms.signal)) return;
    const kind = kindOf(this);
    const needsIntroduction = driver.needsIntroduction();
    if (
      !needsIntroduction &&
      driver.credit.covers(terms) &&
      !(terms.mayBeCutShort && terms.deadline < Infinity && terms.deadline <= now())
    ) {
      const run = (this.run = driver.credit.spend());
      run.take(this, terms.key, NO_KEY);
      return void resolved.then(run.attemptDeferred);
    }
    if ((driver.keys !== undefined || terms.cost !== undefined) && !this.takeKey()) return;
    // Commands share the time of the first that crosses with them. One that starts a wait needs its own.
    if (terms.maxWait < Infinity || terms.deadline < Infinity) driver.send.clock(now());
    if (terms.cost !== undefined) driver.send.price(driver.quotaNames().amountsOf(terms.cost));
    if (needsIntroduction) driver.introduce();
    this.ticket = driver.submit(this, terms, kind, this.keyId);
    if (terms.id !== undefined) driver.noteId(terms.id, this);
  }

  start(run: Run): void {
    this.take(run);
    run.attempt();
  }

  take(run: Run): void {
    run.take(this, this.terms.key, this.keyId);
    this.leaveQueue();
    this.run = run;
  }

  invoke(_run: Run, context: Context): unknown {
    const { task } = this;
    return task(context);
  }

  settle(_run: Run, fulfilled: boolean, value: unknown): void {
    this.run = undefined;
    this.answer(fulfilled, value);
  }

  reject(rejection: Rejection): void {
    this.retire();
    if (this.onError !== undefined) this.turnAway(rejection);
  }

  retire(): void {
    this.leaveQueue();
    this.driver.keys?.release(this.keyId);
  }

  describe(): Terms {
    return this.terms;
  }

  stop(reason: Reason): void {
    if (this.run !== undefined) stopRun(this, this.run, reason);
  }

  onAbort(): void {
    // The scheduler may have started or evicted it already, so its decision stands.
    if (this.ticket === NO_TICKET) this.stop(Reason.Cancelled);
    else this.driver.send.cancel(this.ticket);
  }

  crash(error: Error): void {
    this.answer(false, error);
  }

  private leaveQueue(): void {
    this.driver.tickets.free(this.ticket);
    this.ticket = NO_TICKET;
    if (this.terms.id !== undefined) this.driver.ids?.delete(this.terms.id, this);
  }

  /** False if it is aborted already. */
  private watch(signal: AbortSignal): boolean {
    if (isAborted(signal)) return this.endUnsent(Outcome.Cancelled, abortReason(signal));
    watchSignal(signal, this);
    return true;
  }

  /** False if that has ended the task. */
  private takeKey(): boolean {
    const { key, cost, signal } = this.terms;
    try {
      this.keyId = retainKey(this.driver, key, cost);
    } catch (error) {
      return this.endUnsent(Outcome.Failed, error);
    }
    // `limitsFor` may have aborted it, while it had no ticket to cancel.
    if (signal === undefined || !isAborted(signal)) return true;
    this.driver.keys?.release(this.keyId);
    return this.endUnsent(Outcome.Cancelled, abortReason(signal));
  }

  private endUnsent(outcome: Outcome, error: unknown): false {
    this.answer(false, error);
    count(this, this.terms.key, outcome, error);
    return false;
  }

  protected turnAway(rejection: Rejection): unknown {
    const { driver, terms } = this;
    const error = errorFor(this, rejection.reason, rejection);
    this.answer(false, error);
    if (driver.observer?.wantsRecords) {
      this.runInAsyncScope(() => driver.observer?.turnedAway(terms, terms.key, rejection.outcome, error, rejection));
    }
    return error;
  }

  protected answer(fulfilled: boolean, value: unknown): void {
    const callback = fulfilled ? this.onValue : this.onError;
    this.onError = undefined;
    if (this.terms.signal !== undefined) unwatchSignal(this.terms.signal, this);
    if (fulfilled || callback === undefined || !this.rejectWithStack(value)) callback?.(value as never);
  }

  /** What resolves the promise that the caller awaits, if that is what an error is to reject. */
  protected resolver(): Callback | undefined {
    return this.onValue;
  }

  private rejectWithStack(error: unknown): boolean {
    const { stacks } = this.driver;
    const resolve = this.resolver();
    if (resolve === undefined || stacks === undefined || !stacks.claim(error, this)) return false;
    resolve(stacks.rejection(error) as never);
    return true;
  }
}
