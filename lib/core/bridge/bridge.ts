import { now } from '../../clock.js';
import type { Balance, Blocker, Cause, Circuit, Decisions, Reason, Rejection, Settings, Sink } from '../../protocol.js';
import { Commands, handleAt, Layout, memory, outlook, page, status } from '../../protocol.js';
import { Alarm } from '../loop/alarm.js';
import { schedule, type Step } from '../loop/ready.js';
import { awaitCall, waitsForCall } from '../loop/calls.js';
import { connection, exchange } from './native.js';
import type { BatchEntry, Newcomer, PoolEntry, TaskEntry } from './entries.js';

/** An idle pool keeps tables up to this size, and gives back what a larger burst left behind. */
const KEPT_ENTRIES = 1024;

// Held weakly, since an alarm may hold its pool, and a fake timer that is thrown away never rings.
const unreachableAlarms = new FinalizationRegistry((alarm: WeakRef<Alarm>) => alarm.deref()?.cancel());

/** Writes a command, and leaves it to the caller to send it. */
const write = new Commands({ exchange() {} });

/** Whoever waits on the pool as a whole. */
export interface Watcher {
  /** Returns whether anyone still waits. `isDrained` says that every step that the pool had scheduled has run. */
  check(isDrained: boolean): boolean;
  /** When to check again, even if nothing else happens. */
  readonly checkAt: number;
}

/**
 * The way to one pool's scheduler. Each command is one call into Rust, and its answer is applied to the entries before
 * that call returns. So the two sides never disagree. Whatever runs users' code goes on the ready list.
 */
export class Bridge implements Sink, Decisions, Step {
  readonly send = new Commands(this);
  /** The public fields repeat what the scheduler's latest answer said. */
  concurrency = 0;
  countsCalls = false;
  coolingUntil = 0;
  hasTasks = false;
  affected = 0;
  /** They are kept until whoever asked takes them. */
  readonly balances: { quota: number | undefined; balance: Balance }[] = [];
  readonly isSilent = true;

  readonly #handle: { readonly id: number };
  readonly #pool: PoolEntry;
  #tasks: (TaskEntry | undefined)[] = [];
  #batches: (BatchEntry | undefined)[] = [];
  #newcomer: Newcomer | undefined;
  #newcomerTable: unknown[] = this.#tasks;
  #alarm: Alarm | undefined;
  #deadline = Infinity;
  #isAwaited = false;
  #hasWork = false;
  #awaitsPermits = false;
  #watcher: Watcher | undefined;
  /** How many commands have been sent since the follow-up was scheduled, that one included. */
  #unfollowed = 0;
  #hasFailed = false;
  readonly #earlierTraps = connection.traps;

  constructor(pool: PoolEntry, handle: { readonly id: number }, settings: Settings) {
    this.#pool = pool;
    this.#handle = handle;
    write.open(0, settings, Math.random());
    this.#cross(now());
  }

  /** A trap in another pool breaks this one too, before it has sent anything. */
  get isBroken(): boolean {
    return this.#hasFailed || connection.traps !== this.#earlierTraps;
  }

  /** Returns the sender of a `submit` or a `feed`, whose `Accept` is for this task or item. */
  sendTask(task: Newcomer & TaskEntry): Commands {
    this.#newcomer = task;
    this.#newcomerTable = this.#tasks;
    return this.send;
  }

  /** Returns the sender of an `openBatch`, whose `Accept` is for this batch. */
  sendBatch(batch: BatchEntry): Commands {
    this.#newcomer = batch;
    this.#newcomerTable = this.#batches;
    return this.send;
  }

  /** Forgets the task, and returns the sender of its last command, whose answer may give the id to another. */
  sendLast(task: number): Commands {
    this.#tasks[task] = undefined;
    return this.send;
  }

  closeBatch(batch: number): void {
    this.#batches[batch] = undefined;
    this.send.closeBatch(now(), batch);
  }

  entryOf(task: number, batch: number | undefined): TaskEntry | BatchEntry | undefined {
    return this.#tasks[task] ?? (batch === undefined ? undefined : this.#batches[batch]);
  }

  /** Asks now, and lets a shared limit hear what has happened. Read the answer at once, since all pools share it. */
  status(): typeof status {
    this.#query();
    return status;
  }

  /** It is checked after every command, until it says that nobody waits. */
  watch(watcher: Watcher): void {
    this.#watcher = watcher;
    this.followUp();
  }

  /** Once the steps that are ready have run, tells the shared limit and the watcher what has happened. */
  followUp(): void {
    if (this.#unfollowed++ > 0) return;
    schedule(this);
    this.#pool.onActivity?.(true, this.#awaitsPermits);
  }

  exchange(time: number): void {
    this.#cross(time);
    if (this.#watcher !== undefined || this.#pool.onActivity !== undefined) this.followUp();
  }

  /** Runs the follow-up that `followUp` has scheduled. */
  step(): void {
    const isShared = this.#pool.onActivity !== undefined;
    if (isShared && waitsForCall(this)) return;
    const watcher = this.#watcher;
    const isLatest = this.#unfollowed === 1;
    this.#unfollowed = 0;
    if (isShared && this.#query()) awaitCall();
    if (watcher === undefined) return;
    if (!watcher.check(isLatest && this.#unfollowed === 0)) this.#watcher = undefined;
    else if (!isLatest) this.followUp();
    this.#publish();
  }

  onAlarm(time: number): void {
    this.send.tick(time);
  }

  onAccept(id: number): void {
    (this.#newcomerTable[id] = this.#newcomer as Newcomer).onAccept(id);
  }

  onStart(id: number, batch: number | undefined, at: number, deadline: number, running: number, by?: Blocker): void {
    const entry = this.#tasks[id] ?? (this.#batches[batch as number] as BatchEntry);
    this.#tasks[id] = entry.onStart(id, at, deadline, running, by);
  }

  onReject(id: number, rejection: Rejection): void {
    this.#tasks[id]?.onReject?.(rejection);
    this.#tasks[id] = undefined;
  }

  onDiscard(id: number): void {
    this.#tasks[id] = undefined;
  }

  onDefer(id: number): void {
    this.#tasks[id]?.onDefer?.();
  }

  onBackoff(id: number, delay: number): void {
    this.#tasks[id]?.onBackoff?.(delay);
  }

  onGiveUp(id: number): void {
    this.#tasks[id]?.onGiveUp?.();
  }

  onInterrupt(id: number, reason: Reason, rejection: Rejection | undefined): void {
    this.#tasks[id]?.onInterrupt?.(reason, rejection);
  }

  onAbandon(id: number): void {
    this.#tasks[id]?.onAbandon?.();
  }

  onRead(batch: number): void {
    this.#batches[batch]?.onRead();
  }

  onRejectBatch(batch: number, rejection: Rejection): void {
    this.#batches[batch]?.onReject(rejection);
    this.#batches[batch] = undefined;
  }

  onForgetKey(key: number): void {
    this.#pool.onForgetKey(key);
  }

  onAffected(count: number): void {
    this.affected = count;
  }

  onBalance(quota: number | undefined, balance: Balance): void {
    this.balances.push({ quota, balance });
  }

  onBreaker(key: number, circuit: Circuit): void {
    this.#pool.onBreaker(key, circuit);
  }

  onAdapt(cause: Cause): void {
    this.#pool.onAdapt(cause);
  }

  /** Returns whether the answer had any decision. */
  #query(): boolean {
    write.query(0);
    const hasDecisions = this.#cross(now());
    if (hasDecisions && this.#watcher !== undefined) this.followUp();
    return hasDecisions;
  }

  /** Sends the command that stands in the buffer, and applies the answer. Returns whether that had any decision. */
  #cross(time: number): boolean {
    memory[Layout.Pool] = this.#handle.id;
    memory[Layout.Time] = time;
    let end: number = Layout.Decisions;
    for (let hasMore = true; hasMore;) {
      try {
        exchange();
      } catch (cause) {
        return this.#fail(cause);
      }
      this.concurrency = outlook.concurrency;
      end = page.end;
      for (let at: number = Layout.Decisions; at < end;) at = handleAt(at, this);
      if ((hasMore = page.hasMore)) write.query(time);
    }
    this.#newcomer = undefined;
    this.#noteOutlook(outlook.nextDeadline);
    return end > Layout.Decisions;
  }

  #noteOutlook(deadline: number): void {
    this.countsCalls = outlook.countsCalls;
    this.coolingUntil = outlook.coolingUntil;
    this.hasTasks = outlook.hasTasks;
    this.#hasWork = this.hasTasks || outlook.hasBatches;
    this.#deadline = deadline;
    this.#isAwaited = outlook.isAwaited;
    this.#awaitsPermits = outlook.awaitsPermits;
    if (!this.#hasWork && this.#tasks.length + this.#batches.length > KEPT_ENTRIES) {
      this.#newcomerTable = this.#tasks = [];
      this.#batches = [];
    }
    this.#publish();
  }

  /** Sets the timer, and tells the shared limit whether to keep the pool. */
  #publish(): void {
    const watcher = this.#watcher;
    const at = watcher === undefined ? this.#deadline : Math.min(this.#deadline, watcher.checkAt);
    const holdsProcess = this.#isAwaited || watcher !== undefined;
    const isBusy = holdsProcess || this.#hasWork;
    if (at < Infinity && this.#alarm === undefined) {
      unreachableAlarms.register(this.#handle, new WeakRef((this.#alarm = new Alarm(this))));
    }
    this.#alarm?.set(at, holdsProcess, isBusy ? this : undefined);
    this.#pool.onActivity?.(isBusy || this.#unfollowed > 0, this.#awaitsPermits);
  }

  /** The scheduler panicked. Nothing more will be decided, so every task is failed, now and as it comes. */
  #fail(cause: unknown): false {
    const error = new Error(`The scheduler of '${this.#pool.name}' has failed, which is a bug in spillway`, { cause });
    const entries = new Set([...this.#batches.splice(0), ...this.#tasks.splice(0), this.#newcomer]);
    this.#hasFailed = true;
    this.#newcomer = undefined;
    for (const entry of entries) entry?.onCrash(error);
    memory.fill(0, 0, Layout.Command);
    this.#noteOutlook(Infinity);
    return false;
  }
}
