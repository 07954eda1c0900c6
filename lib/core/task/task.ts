import { AsyncResource } from 'node:async_hooks';
import { now } from '../../clock.js';
import type { CheckedOptions } from '../../options/task.js';
import { type Blocker, Outcome, Reason, type Rejection } from '../../protocol.js';
import type { Task } from '../../types.js';
import { type Newcomer, NO_ID, type TaskEntry } from '../bridge/entries.js';
import type { Core } from '../core.js';
import { hurry, isNewSpell, scheduleCall } from '../loop/ready.js';
import { RESOURCE_OPTIONS } from '../loop/scope.js';
import type { Movable } from '../names/ids.js';
import { NO_KEY } from '../names/keys.js';
import { type KeyAndCost, keyAndCostOf, NO_KEY_OR_COST } from '../requirements.js';
import type { Context } from './context.js';
import { errorFor } from './failures.js';
import { findParent, Parent } from './nesting.js';
import { type Job, Run } from './run.js';
import { abortReason, isAborted, unwatchSignal, watchSignal } from './signals.js';
import { changePriority, count, kindOf } from './submission.js';

export type Callback = (value: never) => void;

/** One function, and the caller who waits for it. */
export class TaskJob extends AsyncResource implements Job, Movable, Newcomer, TaskEntry {
  declare readonly core: Core;
  declare options: CheckedOptions;
  declare protected readonly task: Task<unknown>;
  declare private readonly onValue: Callback;
  /** It is dropped when the caller has had an answer. */
  declare private onError: Callback | undefined;
  /** Its id in the scheduler, while it waits. */
  declare private id: number;
  /** While it waits, the attempt that it is a child of. Then its run. One field for both keeps a waiter small. */
  declare private link: Parent | Run | undefined;

  constructor(core: Core, options: CheckedOptions, task: Task<unknown>, onValue: Callback, onError: Callback) {
    super('spillway.task', RESOURCE_OPTIONS);
    this.core = core;
    this.options = options;
    this.task = task;
    this.onValue = onValue;
    this.onError = onError;
    this.id = NO_ID;
    this.link = undefined;
  }

  /** Jest reports an async resource without this as an open handle. */
  hasRef(): boolean {
    return false;
  }

  submit(): void {
    const { core, options } = this;
    const { signal } = options;
    const needs = core.keys === undefined && options.cost === undefined ? NO_KEY_OR_COST : this.keyAndCost();
    if (needs === undefined) return;
    if (signal !== undefined) {
      if (isAborted(signal)) return this.endUnsent(Outcome.Cancelled, abortReason(signal));
      watchSignal(signal, this);
    }
    const parent = (this.link = findParent(core));
    const backlog = parent === undefined ? core.backlogLimit?.noteNewcomer() : undefined;
    const key = core.keys?.intern(options.key) ?? NO_KEY;
    const keyUpdate = core.keys?.ifNew(key, needs.keyUpdate);
    const isUrgent = isNewSpell();
    core.bridge
      .sendTask(this)
      .submit(now(), options, kindOf(this), options.weight, key, parent?.task, needs.amounts, backlog, keyUpdate);
    if (isUrgent) hurry();
  }

  onAccept(id: number): void {
    this.id = id;
    this.countAsWaiting(1);
    if (this.options.id !== undefined) this.core.ids.add(this.options.id, this);
  }

  onStart(id: number, submittedAt: number, deadline: number, running: number, waitedFor?: Blocker): Run {
    this.leaveQueue();
    return (this.link = new Run(this, id, submittedAt, deadline, running, waitedFor));
  }

  onReject(rejection: Rejection): void {
    this.leaveQueue();
    scheduleCall(() => this.onError && this.turnAway(rejection));
  }

  onCrash(error: Error): void {
    this.leaveQueue();
    scheduleCall(() => this.answerAndUnwatch(error));
  }

  onAbort(): void {
    if (this.id === NO_ID) this.stop(Reason.Cancelled);
    else this.core.bridge.send.cancel(now(), this.id);
  }

  setPriority(priority: number): boolean {
    return changePriority(this, this.id, false, priority);
  }

  invoke(_run: Run, context: Context): unknown {
    const { task } = this;
    return task(context);
  }

  /** Before the slot goes to another, so that the caller hears before that one is called. */
  onEnding(_run: Run, fulfilled: boolean, value: unknown): void {
    this.answer(fulfilled, value);
  }

  onEnded(_run: Run, _fulfilled: boolean, _value: unknown): void {
    this.link = undefined;
    this.unwatch();
  }

  stop(reason: Reason): void {
    if (this.link instanceof Run) this.link.stop(reason);
  }

  protected turnAway(rejection: Rejection): unknown {
    const { core, options } = this;
    const error = errorFor(this, rejection.reason, rejection);
    this.answerAndUnwatch(error);
    if (rejection.waited > 0) this.runInAsyncScope(core.reviewKey, core, options.key);
    if (core.observer?.wantsRecords) {
      this.runInAsyncScope(() => core.observer?.turnedAway(options, options.key, rejection.outcome, error, rejection));
    }
    return error;
  }

  protected answer(fulfilled: boolean, value: unknown): void {
    const callback = fulfilled ? this.onValue : this.onError;
    this.onError = undefined;
    if (fulfilled || callback === undefined || !this.rejectWithStack(value)) callback?.(value as never);
  }

  /** What resolves the promise that the caller awaits, if that is what an error is to reject. */
  protected resolver(): Callback | undefined {
    return this.onValue;
  }

  /** Undefined if `limitsFor` or the cost has ended the task. An aborted task asks for neither. */
  private keyAndCost(): KeyAndCost | undefined {
    const { key, cost, signal } = this.options;
    try {
      return isAborted(signal) ? NO_KEY_OR_COST : keyAndCostOf(this.core, key, cost);
    } catch (error) {
      return void this.endUnsent(Outcome.Failed, error);
    }
  }

  private leaveQueue(): void {
    if (this.id !== NO_ID) this.countAsWaiting(-1);
    this.id = NO_ID;
    if (this.options.id !== undefined) this.core.ids.delete(this.options.id, this);
  }

  private countAsWaiting(change: number): void {
    if (this.link instanceof Parent) this.link.countWaiting(change);
  }

  private endUnsent(outcome: Outcome, error: unknown): void {
    this.answer(false, error);
    count(this, this.options.key, outcome, error);
  }

  private answerAndUnwatch(error: unknown): void {
    this.answer(false, error);
    this.unwatch();
  }

  private unwatch(): void {
    if (this.options.signal !== undefined) unwatchSignal(this.options.signal, this);
  }

  private rejectWithStack(error: unknown): boolean {
    const { stacks } = this.core;
    const resolve = this.resolver();
    if (resolve === undefined || !stacks.claim(error, this)) return false;
    resolve(stacks.rejection(error) as never);
    return true;
  }
}
