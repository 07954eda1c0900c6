import { AsyncResource, executionAsyncId } from 'node:async_hooks';
import { now } from '../clock.js';
import type { Context } from '../core/context.js';
import type { Driver } from '../core/driver.js';
import { errorFor } from '../core/failures.js';
import type { Movable } from '../core/ids.js';
import { count, type Job, kindOf, NO_TICKET, stopRun } from '../core/job.js';
import type { Run } from '../core/run.js';
import { isAborted, unwatchSignal, watchSignal } from '../core/signals.js';
import type { TicketHolder } from '../core/tickets.js';
import type { PoolError } from '../errors.js';
import type { Plan } from '../options/batch.js';
import type { Terms } from '../options/terms.js';
import { Outcome, outcomeOf, Reason, type Rejection } from '../protocol.js';
import type { Mapper } from '../types.js';
import { notify } from '../warnings.js';
import { ArrayFeeder, type FedByIndex } from './array-feeder.js';
import type { Feeder, Item } from './feeder.js';
import { ItemFeeder } from './item-feeder.js';
import type { Reader } from './reader.js';
import type { Work } from './work.js';

/** An endless source whose keys are all held back would otherwise be read for ever. */
const LONGEST_REACH = 100_000;

/** Follows a source's items from their start to their end. What becomes of their results is the subclass's job. */
export abstract class Batch<I> extends AsyncResource implements Job, FedByIndex<I>, Movable, TicketHolder {
  readonly driver: Driver;
  terms: Terms;
  readonly plan: Plan;
  ticket = NO_TICKET;
  isHalted = false;

  protected readonly reader: Reader<I>;
  protected readonly feeder: Feeder<I>;
  protected readonly size: number | undefined;
  /** Items that have had a slot or a refusal of their own, and those of them that have no result. */
  protected started = 0;
  protected active = 0;
  /** What ended the batch early. */
  protected failure: { error: unknown; reason?: Reason; rejection?: Rejection | undefined } | undefined;

  /** Its feeder, if it may keep slots on credit. */
  private readonly creditHolder: ArrayFeeder<I> | undefined;
  /** The first `active` of these. Popping would free and regrow the array in every flush. */
  private readonly runs: (Run | undefined)[] = [undefined];
  private readonly mapper: Mapper<I, unknown>;
  /**
   * Before Node 24, each AsyncLocalStorage in use keeps its store on the resource. One item's `enterWith` would then
   * reach the next, unless each has a resource of its own. Only while one is in use does a microtask have an async id.
   */
  private carriesStores = false;
  private keepsPoolBusy = false;
  private anyCalled = false;
  private firstWait = 0;
  private isFinished = false;
  private done = 0;
  private failed = 0;

  constructor(driver: Driver, { reader, mapper, plan, size }: Work<I>, isStream = false) {
    super('spillway.task');
    this.driver = driver;
    this.terms = plan.terms;
    this.reader = reader;
    this.mapper = mapper;
    this.plan = plan;
    this.size = size;
    if (reader.array === undefined) {
      const looksPastKeys = plan.keyOf !== undefined && driver.limitsKeys;
      const buffer = plan.buffer ?? (isStream || size !== undefined ? Infinity : 1);
      const reach = looksPastKeys ? Math.min(buffer, Math.max(size ?? 0, LONGEST_REACH)) : 1;
      this.feeder = new ItemFeeder(this, reader, reach, isStream);
    } else {
      const feeder = (this.feeder = new ArrayFeeder(this, reader.array));
      this.creditHolder = isStream ? undefined : feeder;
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

  /** As in scope.ts. */
  hasRef(): boolean {
    return false;
  }

  get batchTicket(): number {
    return this.ticket;
  }

  protected open(): void {
    const { driver, terms } = this;
    if (isAborted(terms.signal)) return this.stop(Reason.Cancelled);
    if (terms.signal !== undefined) watchSignal(terms.signal, this);
    if (terms.id !== undefined) driver.noteId(terms.id, this);
    const needsIntroduction = driver.needsIntroduction();
    if (!needsIntroduction && this.creditHolder?.takeCredit(this.size ?? 0)) return;
    // Reading consumes an item, so ask first. An array loses nothing by being read.
    const probe = this.reader.array === undefined;
    if (terms.maxWait < Infinity || terms.deadline < Infinity) driver.send.clock(now());
    if (needsIntroduction) driver.introduce();
    driver.prepare();
    this.register(false, probe);
    driver.wake();
    if (!probe || driver.status().refusal === undefined) this.feeder.refill();
  }

  register(hasStarted: boolean, probe: boolean): void {
    const { driver, terms } = this;
    this.ticket = driver.tickets.issue(this);
    driver.journal.openBatch(this.ticket, terms, kindOf(this), this.plan.concurrency, probe, hasStarted);
    if (this.keepsPoolBusy) this.keepPoolBusy();
  }

  /** Until it retires. */
  protected keepPoolBusy(): void {
    this.keepsPoolBusy = true;
    if (this.ticket !== NO_TICKET) this.driver.tickets.keepBusy(this.ticket);
  }

  retire(): void {
    this.driver.tickets.freeBatch(this.ticket);
    this.ticket = NO_TICKET;
  }

  assign(run: Run, index: number, item: I, key: string | undefined, keyId: number): void {
    this.carriesStores ||= executionAsyncId() !== 0;
    run.index = index;
    run.item = item;
    if (this.started++ === 0) this.firstWait = Math.max(0, run.startedAt - run.submittedAt);
    this.runs[(run.position = this.active++)] = run;
    run.take(this, key, keyId);
  }

  invoke(run: Run, context: Context): unknown {
    const { mapper } = this;
    this.anyCalled = true;
    if (!this.carriesStores) return mapper(run.item as I, run.index, context);
    return new AsyncResource('spillway.item').runInAsyncScope(mapper, undefined, run.item as I, run.index, context);
  }

  settle(run: Run, fulfilled: boolean, value: unknown): void {
    if (!this.isHalted && this.creditHolder?.isOnCredit) this.creditHolder.keepSlot();
    const last = this.runs[--this.active] as Run;
    if (last !== run) this.runs[(last.position = run.position)] = last;
    const item = run.item as I;
    run.item = run.cost = undefined;
    this.report(run.index, item, fulfilled, value);
    if (this.isHalted) this.finishIfDone();
  }

  reject(rejection: Rejection): void {
    if (!this.isHalted) this.stop(rejection.reason, rejection);
  }

  onCalledOff(rejection: Rejection): void {
    if (!this.driver.breaker?.isPerKey || this.plan.keyOf === undefined) this.stop(rejection.reason, rejection);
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
      if (reason === Reason.Cleared || reason === Reason.CircuitOpen) return;
      for (const run of this.activeRuns()) stopRun(this, run, reason);
    });
  }

  crash(error: Error): void {
    this.fail(error, true);
  }

  onSourceEnd(): void {
    this.halt();
  }

  onSourceError(error: unknown): void {
    if (!this.isHalted) this.fail(error, !this.plan.drains);
  }

  onRead(): void {
    this.finishIfDone();
  }

  protected errorOfWhole(reason: Reason, rejection: Rejection | undefined, hasStarted: boolean): unknown {
    return errorFor(this, reason, rejection, this.terms.key, hasStarted ? this.firstWait : undefined);
  }

  /** For the caller's promise to be resolved with. */
  protected rejection(error: unknown): Promise<never> | undefined {
    const { stacks } = this.driver;
    return stacks?.claim(error, this) ? stacks.rejection(error) : undefined;
  }

  /** The same, for a value that holds these results. */
  protected withStacks<T>(value: T, results: readonly (PromiseSettledResult<unknown> | undefined)[]): T | Promise<T> {
    const { stacks } = this.driver;
    if (stacks === undefined) return value;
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
    // What ends a batch on credit early is a command like any other.
    if (this.failure === undefined && this.creditHolder?.isOnCredit) this.creditHolder.returnFreeSlots();
    else this.withdraw();
    this.isHalted = true;
    if (this.terms.id !== undefined) this.driver.ids?.delete(this.terms.id, this);
    // These reach listeners and the source, and a halt may come from anyone's context.
    this.runInAsyncScope(this.afterHalt, this);
  }

  /** Tells the scheduler to start no further item. */
  protected withdraw(): void {
    if (this.creditHolder?.isOnCredit) this.driver.prepare();
    if (this.ticket !== NO_TICKET) this.driver.send.endBatch(this.ticket);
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

  private afterHalt(): void {
    this.countUnstarted();
    this.onHalt();
    this.finishIfDone();
  }

  /** Each item that was read ahead is one task, and so is a batch that ends before its first item. */
  private countUnstarted(): void {
    const { feeder, terms } = this;
    if (!feeder.hasWaiting && this.started > 0) return;
    if (this.failure === undefined) return count(this, terms.key, Outcome.Fulfilled, undefined);
    const { error, reason, rejection } = this.failure;
    const ofBatch = feeder.hasWaiting ? Outcome.Cancelled : Outcome.Failed;
    const outcome = rejection?.outcome ?? (reason === undefined ? ofBatch : outcomeOf(reason, false));
    for (const { key } of feeder.hasWaiting ? feeder.waiting() : [terms]) count(this, key, outcome, error, rejection);
  }

  private activeRuns(): Run[] {
    return this.runs.slice(0, this.active) as Run[];
  }

  private finishIfDone(): void {
    if (!this.isHalted || this.isFinished || this.active > 0 || (this.feeder.isReading && !this.reader.isAsync)) return;
    this.isFinished = true;
    if (this.terms.signal !== undefined) unwatchSignal(this.terms.signal, this);
    if (this.creditHolder?.isOnCredit) this.creditHolder.discharge();
    this.onFinish();
  }
}
