import { AsyncResource, executionAsyncId } from 'node:async_hooks';
import { now } from '../clock.js';
import { type BatchEntry, NO_ID } from '../core/bridge/entries.js';
import type { Core } from '../core/core.js';
import { schedule, scheduleCall, type Step } from '../core/loop/ready.js';
import { RESOURCE_OPTIONS } from '../core/loop/scope.js';
import type { Movable } from '../core/names/ids.js';
import type { Context } from '../core/task/context.js';
import { errorFor } from '../core/task/failures.js';
import type { Parent } from '../core/task/nesting.js';
import { Run } from '../core/task/run.js';
import { isAborted, unwatchSignal, watchSignal } from '../core/task/signals.js';
import { changePriority, count, kindOf } from '../core/task/submission.js';
import type { PoolError } from '../errors.js';
import type { Plan } from '../options/batch.js';
import type { CheckedOptions } from '../options/task.js';
import { type Blocker, Outcome, outcomeOf, Reason, type Rejection } from '../protocol.js';
import type { Mapper } from '../types.js';
import { notify } from '../warnings.js';
import { ArrayFeeder } from './array-feeder.js';
import type { Fed, Feeder, Item } from './feeder.js';
import { ItemFeeder } from './item-feeder.js';
import type { Reader } from './reader.js';
import type { Work } from './work.js';

/** An endless source whose keys are all held back would otherwise be read for ever. */
const LONGEST_READ_AHEAD = 100_000;

/** Follows a source's items from their start to their end. What becomes of their results is the subclass's job. */
export abstract class Batch<I> extends AsyncResource implements Fed<I>, BatchEntry, Movable, Step {
  readonly core: Core;
  options: CheckedOptions;
  readonly plan: Plan;
  id = NO_ID;
  isHalted = false;

  protected readonly reader: Reader<I>;
  protected readonly feeder: Feeder<I>;
  protected readonly size: number | undefined;
  /** Items that have had a slot or a refusal of their own, and those of them that have no result. */
  protected started = 0;
  protected active = 0;
  /** What ended the batch early. */
  protected failure: { error: unknown; reason?: Reason; rejection?: Rejection | undefined } | undefined;

  /** Its feeder, if each run goes on from item to item. Where nothing else can want a slot, there is nobody to ask. */
  private readonly slotKeeper: ArrayFeeder<I> | undefined;
  private readonly readAhead: number = 1;
  /** The first `active` of these. Popping would free and regrow the array all the time. */
  private readonly runs: (Run | undefined)[] = [undefined];
  private readonly mapper: Mapper<I, unknown>;
  /**
   * Before Node 24, each AsyncLocalStorage in use keeps its store on the resource. One item's `enterWith` would then
   * reach the next, unless each has a resource of its own. Only while one is in use does a microtask have an async id.
   */
  private carriesStores = false;
  /** Whether `idle` waits for it while it is open, even with no item. */
  private keepsPoolBusy = false;
  /** The scheduler knows the batch by this id even after it has closed, until its last item has ended. */
  private acceptedId = NO_ID;
  private anyCalled = false;
  private firstWait = 0;
  private isFinished = false;
  private done = 0;
  private failed = 0;

  constructor(core: Core, { reader, mapper, plan, size }: Work<I>, isStream = false) {
    super('spillway.task', RESOURCE_OPTIONS);
    this.core = core;
    this.options = plan.options;
    this.reader = reader;
    this.mapper = mapper;
    this.plan = plan;
    this.size = size;
    if (reader.array === undefined) {
      const looksPastKeys = plan.keyOf !== undefined && core.keys?.areLimited === true;
      const buffer = plan.buffer ?? (isStream || size !== undefined ? Infinity : 1);
      if (looksPastKeys) this.readAhead = Math.min(buffer, Math.max(size ?? 0, LONGEST_READ_AHEAD));
      this.feeder = new ItemFeeder(this, reader, isStream);
    } else {
      const feeder = (this.feeder = new ArrayFeeder(this, reader.array));
      const { retry, timeout } = plan.options;
      this.slotKeeper = core.settings.isPrivate && retry === undefined && timeout === Infinity ? feeder : undefined;
    }
  }

  /** An item has its result. */
  protected abstract onItem(index: number, item: I, fulfilled: boolean, value: unknown): void;
  /** Called once, when nothing runs and nothing more will. */
  protected abstract onFinish(): void;

  /** No further item will be read. */
  protected onHalt(): void {
    this.reader.close();
  }

  room(): number {
    return Infinity;
  }

  /** Jest reports an async resource without this as an open handle. */
  hasRef(): boolean {
    return false;
  }

  protected open(parent: Parent | undefined): void {
    const { core, options, plan, readAhead } = this;
    if (isAborted(options.signal)) return this.stop(Reason.Cancelled);
    if (options.signal !== undefined) watchSignal(options.signal, this);
    const backlog = parent === undefined ? core.backlogLimit?.noteNewcomer() : undefined;
    const [hasOwnKeys, isConsumed] = [plan.keyOf !== undefined, this.reader.array === undefined];
    const settings = { concurrency: plan.concurrency, readAhead, hasOwnKeys, isConsumed };
    core.bridge.sendBatch(this).openBatch(now(), options, kindOf(this), settings, parent?.task, backlog);
    // An array is fed even if it was refused, so that its first item is counted.
    if (this.id !== NO_ID || !isConsumed) this.feeder.refill();
  }

  /** Makes the items that wait, and those that will be retried, children of this attempt. */
  protected nestIn(parent: Parent): void {
    if (this.id !== NO_ID || this.active > 0) this.core.bridge.send.nest(now(), this.acceptedId, parent.task);
  }

  protected keepPoolBusy(): void {
    if (!this.keepsPoolBusy && this.id !== NO_ID) this.core.busyBatches++;
    this.keepsPoolBusy = true;
  }

  onAccept(id: number): void {
    this.id = this.acceptedId = id;
    if (this.keepsPoolBusy) this.core.busyBatches++;
    if (this.options.id !== undefined) this.core.ids.add(this.options.id, this);
  }

  onStart(id: number, submittedAt: number, deadline: number, running: number, waitedFor?: Blocker): Run {
    return new Run(this, id, submittedAt, deadline, running, waitedFor);
  }

  onRead(): void {
    schedule(this);
  }

  onReject(rejection: Rejection): void {
    this.onClosed();
    scheduleCall(() => this.isHalted || this.stop(rejection.reason, rejection));
  }

  onCrash(error: Error): void {
    this.onClosed();
    scheduleCall(() => this.fail(error, true));
  }

  /** Answers the scheduler's request for an item, after the calls of the items before. */
  step(): void {
    this.feeder.request.isPending = true;
    if (this.id !== NO_ID) this.feeder.refill();
  }

  setPriority(priority: number): boolean {
    return changePriority(this, this.id, true, priority);
  }

  prepare(run: Run): boolean {
    return !this.isHalted && this.feeder.prepare(run);
  }

  assign(run: Run, index: number, item: I): void {
    this.carriesStores ||= executionAsyncId() !== 0;
    run.index = index;
    run.item = item;
    if (this.started++ === 0) this.firstWait = Math.max(0, now() - run.submittedAt);
    this.runs[(run.batchIndex = this.active++)] = run;
  }

  invoke(run: Run, context: Context): unknown {
    const { mapper } = this;
    this.anyCalled = true;
    if (!this.carriesStores) return mapper(run.item as I, run.index, context);
    return new AsyncResource('spillway.item').runInAsyncScope(mapper, undefined, run.item as I, run.index, context);
  }

  keepSlot(run: Run, value: unknown): boolean {
    if (this.slotKeeper === undefined || this.isHalted) return false;
    this.slotKeeper.expectRun();
    this.onEnded(run, true, value);
    return true;
  }

  onEnding(_run: Run, _fulfilled: boolean): void {}

  onEnded(run: Run, fulfilled: boolean, value: unknown): void {
    const last = this.runs[--this.active] as Run;
    this.runs[(last.batchIndex = run.batchIndex)] = last;
    this.runs[this.active] = undefined;
    const item = run.item as I;
    run.item = undefined;
    this.report(run.index, item, fulfilled, value);
    if (this.isHalted) this.finishIfDone();
  }

  onCalledOff(rejection: Rejection): void {
    if (!this.core.settings.breaker?.isPerKey || this.plan.keyOf === undefined) this.stop(rejection.reason, rejection);
  }

  rejectItem({ index, value, key }: Item<I>, rejection: Rejection): void {
    const error = errorFor(this, rejection.reason, rejection, key);
    this.started++;
    this.runInAsyncScope(() => {
      this.report(index, value, false, error);
      count(this, key, rejection.outcome, error, rejection);
    });
  }

  onAbort(): void {
    this.stop(Reason.Cancelled);
  }

  stop(reason: Reason, rejection?: Rejection): void {
    this.runInAsyncScope(() => {
      this.failure ??= { error: this.errorOfWhole(reason, rejection, this.anyCalled), reason, rejection };
      this.halt();
      if (reason === Reason.Cleared || reason === Reason.CircuitOpen || reason === Reason.Deadlock) return;
      for (const run of this.activeRuns()) run.stop(reason);
    });
  }

  onSourceEnd(): void {
    this.halt();
  }

  onSourceError(error: unknown): void {
    if (!this.isHalted) this.fail(error, !this.plan.drains);
  }

  onReadEnd(): void {
    this.finishIfDone();
  }

  protected errorOfWhole(reason: Reason, rejection: Rejection | undefined, hasStarted: boolean): unknown {
    return errorFor(this, reason, rejection, this.options.key, hasStarted ? this.firstWait : undefined);
  }

  /** What to resolve the caller's promise with, if the error is to get a stack. */
  protected rejection(error: unknown): Promise<never> | undefined {
    const { stacks } = this.core;
    return stacks.claim(error, this) ? stacks.rejection(error) : undefined;
  }

  /** What to resolve the caller's promise with, so that the errors among these results get their stacks. */
  protected withStacks<T>(value: T, results: readonly (PromiseSettledResult<unknown> | undefined)[]): T | Promise<T> {
    const { stacks } = this.core;
    if (!stacks.isUsed) return value;
    const errors: PoolError[] = [];
    for (const result of results) {
      // An item whose `onProgress` has ended the batch gets its entry only when that returns.
      if (result?.status === 'rejected' && stacks.claim(result.reason, this)) errors.push(result.reason as PoolError);
    }
    return errors.length === 0 ? value : stacks.result(errors, value);
  }

  protected fail(error: unknown, abortsRunning: boolean): void {
    this.failure ??= { error };
    this.halt();
    if (abortsRunning) for (const run of this.activeRuns()) run.cutShort(error, Outcome.Cancelled);
  }

  protected halt(): void {
    if (this.isHalted) return;
    this.withdraw();
    this.isHalted = true;
    // These reach listeners and the source, and a halt may come from anyone's context.
    this.runInAsyncScope(this.afterHalt, this);
  }

  /** Tells the scheduler to start no further item. */
  protected withdraw(): void {
    const { id } = this;
    if (id === NO_ID) return;
    this.onClosed();
    this.core.bridge.closeBatch(id);
  }

  protected report(index: number, item: I, fulfilled: boolean, value: unknown): void {
    const { onProgress } = this.plan;
    if (onProgress !== undefined) {
      if (!fulfilled) this.failed++;
      notify(
        '`onProgress`',
        () => onProgress({ done: ++this.done, failed: this.failed, total: this.reader.total }),
        [],
      );
    }
    this.onItem(index, item, fulfilled, value);
  }

  private onClosed(): void {
    if (this.id !== NO_ID && this.keepsPoolBusy) this.core.busyBatches--;
    this.id = NO_ID;
    if (this.options.id !== undefined) this.core.ids.delete(this.options.id, this);
  }

  private afterHalt(): void {
    this.countUnstarted();
    this.onHalt();
    this.finishIfDone();
  }

  /** Each item that was read ahead is one task, and so is a batch that ends before its first item. */
  private countUnstarted(): void {
    const { feeder, options } = this;
    if (!feeder.hasWaiting && this.started > 0) return;
    if (this.failure === undefined) return count(this, options.key, Outcome.Fulfilled, undefined);
    const { error, reason, rejection } = this.failure;
    const ofBatch = feeder.hasWaiting ? Outcome.Cancelled : Outcome.Failed;
    const outcome = rejection?.outcome ?? (reason === undefined ? ofBatch : outcomeOf(reason, false));
    for (const { key } of feeder.hasWaiting ? feeder.waiting() : [options]) count(this, key, outcome, error, rejection);
  }

  private activeRuns(): Run[] {
    return this.runs.slice(0, this.active) as Run[];
  }

  private finishIfDone(): void {
    if (!this.isHalted || this.isFinished || this.active > 0 || (this.feeder.isReading && !this.reader.isAsync)) return;
    this.isFinished = true;
    if (this.options.signal !== undefined) unwatchSignal(this.options.signal, this);
    this.onFinish();
  }
}
