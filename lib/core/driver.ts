import { now } from '../clock.js';
import type { BreakerPolicy } from '../options/breaker.js';
import type { Settings } from '../options/pool.js';
import type { Terms } from '../options/terms.js';
import type { Outcome, Sink } from '../protocol.js';
import { Commands, page, status } from '../protocol.js';
import { Adaptation } from './adaptation.js';
import { Alarm } from './alarm.js';
import { BacklogLimit } from './backlog.js';
import { Channel, crossings, freePool } from './channel.js';
import { Cooldowns } from './cooldowns.js';
import { Credit } from './credit.js';
import { Router } from './router.js';
import { Ids, type Movable } from './ids.js';
import { Keys } from './keys.js';
import { Kinds } from './kinds.js';
import { findParent } from './nesting.js';
import type { Observer, SharedHandle, Watcher } from './ports.js';
import { QuotaNames } from './quota-names.js';
import { checkRequirements } from './requirements.js';
import type { Run } from './run.js';
import { Runs } from './runs.js';
import type { Stacks } from './stacks.js';
import { type TicketHolder, Tickets } from './tickets.js';
import { afterTurn, isTurnOverdue } from './turns.js';

// Fake timers replace queueMicrotask, but not this.
export const resolved = Promise.resolve();

const unreachablePools = new FinalizationRegistry(freePool);
// Held weakly, since an alarm may hold its pool, and a fake timer that is thrown away never rings.
const unreachableAlarms = new FinalizationRegistry((alarm: WeakRef<Alarm>) => alarm.deref()?.cancel());

const enum State {
  Asleep,
  /** A flush is on its way, but it need not cross. */
  Passing,
  Awake,
  Freed,
}

/** What a driver serves: a Pool, or batches that each have it to themselves. */
export interface Host {
  readonly observer?: Observer;
  readonly shared?: SharedHandle | undefined;
  /** Only for a private pool, which keeps no statistics and is never collected. Nothing runs or waits. */
  readonly onIdle?: (driver: Driver) => void;
}

/** Sends one scheduler its commands and carries out its decisions. User code never runs from inside a command. */
export class Driver implements Sink {
  readonly name: string;
  readonly channel: Channel;
  /** Ends the credit, and brings on a flush. */
  readonly send = new Commands(this);
  /** Does neither. */
  readonly journal: Commands;
  readonly credit = new Credit(this);
  readonly tickets = new Tickets();
  readonly runs = new Runs(this);
  readonly kinds = new Kinds();
  /** Only with `perKey` or a shared limit. */
  readonly keys: Keys | undefined;
  readonly adaptation: Adaptation | undefined;
  readonly breaker: BreakerPolicy | undefined;
  readonly backlogLimit: BacklogLimit | undefined;
  readonly isReentrant: boolean;
  readonly observer: Observer | undefined;
  readonly shared: SharedHandle | undefined;
  readonly keepsStats: boolean;
  readonly router = new Router(this);
  /** Once there has been a cooldown, a waiter with an `id`, and an error. */
  cooldowns: Cooldowns | undefined;
  ids: Ids | undefined;
  stacks: Stacks | undefined;
  /** Whether a task is called within something: as a parent, or in a span. */
  wrapsCalls: boolean;

  readonly #host: Host;
  readonly #onlyNamesKeys: boolean;
  #quotaNames: QuotaNames | undefined;
  #state = State.Asleep;
  /** Runs that have passed to successors, which the next flush calls. The first `#passedCount` count. */
  readonly #passed: (Run | undefined)[] = [];
  #passedCount = 0;
  #isBroken = false;
  #mayYield = true;
  #watcher: Watcher | undefined;
  /** The count of crossings when the time was last sent. Commands that cross together share it. */
  #stampedAt = -1;
  #time = NaN;
  #alarm: Alarm | undefined;
  #deadline = Infinity;
  #holdsProcess = false;

  constructor(settings: Settings, host: Host) {
    this.name = settings.name;
    this.#host = host;
    this.observer = host.observer;
    this.shared = host.shared;
    this.#onlyNamesKeys = settings.onlyNamesKeys === true;
    this.keepsStats = settings.keepsStats;
    this.breaker = settings.breaker;
    this.isReentrant = this.wrapsCalls = settings.isReentrant;
    this.backlogLimit = settings.maxEventLoopBusy < Infinity ? new BacklogLimit(settings.maxEventLoopBusy) : undefined;
    this.keys = settings.perKey && new Keys(this, settings.perKey);
    checkRequirements(this, settings.defaults);
    // Before the channel, whose id must not go unused if this throws.
    const quotas = settings.quotas && this.quotaNames().declareForPool(settings.quotas);
    this.channel = new Channel();
    this.journal = new Commands(this.channel);
    // Named one by one, since spreading them costs as much as the rest of making a pool.
    const { concurrency, maxQueue, overflow, order, retryBudget, abortGrace, keepsStats } = settings;
    const [perKey, isFair] = [
      settings.onlyNamesKeys ? undefined : this.keys?.defaults,
      settings.perKey?.isFair === true,
    ];
    this.journal.open(
      { concurrency, maxQueue, overflow, order, perKey, isFair, retryBudget, abortGrace, keepsStats },
      Math.random(),
      keepsStats ? now() : 0,
    );
    // The channel, because what is registered outlives minor collections, along with all that it refers to.
    if (host.onIdle === undefined) unreachablePools.register(this.channel, this.channel.id);
    if (quotas !== undefined) this.journal.setQuotas(quotas);
    if (settings.rate !== undefined) this.journal.setRate(settings.rate);
    if (settings.breaker !== undefined) this.journal.addBreaker(settings.breaker);
    this.adaptation = settings.adaptive && new Adaptation(this.journal, settings.adaptive);
    if (this.shared !== undefined) {
      this.shared.attach(this);
      this.quotaNames().onChange((names) => this.shared?.nameQuotas(this, names));
    }
    this.renewCredit();
  }

  /** Nothing runs, and no flush is on its way. */
  get isQuiet(): boolean {
    return this.#state !== State.Awake && this.runs.isEmpty && !this.credit.isInUse;
  }

  get isBroken(): boolean {
    return this.#isBroken;
  }

  /** Whether anything may hold one key back, and not another. */
  get limitsKeys(): boolean {
    return this.keys !== undefined && (!this.#onlyNamesKeys || this.shared?.hasKeys === true);
  }

  get hasQuotas(): boolean {
    return this.#quotaNames !== undefined;
  }

  quotaNames(): QuotaNames {
    return (this.#quotaNames ??= new QuotaNames(this.shared));
  }

  coolDown(duration: number, key: string | undefined): void {
    (this.cooldowns ??= new Cooldowns(this)).begin(duration, key);
  }

  noteId(id: string, waiter: Movable): void {
    (this.ids ??= new Ids()).add(id, waiter);
  }

  reserve(length: number): number {
    if (this.#state !== State.Awake || this.#stampedAt !== crossings) {
      this.prepare();
      this.wake();
    }
    return this.channel.reserve(length);
  }

  /** With `journal` and then `wake`, this is `send` in three steps. */
  prepare(): void {
    this.credit.end();
    if (this.keepsStats && this.#stampedAt !== crossings) this.#stamp();
  }

  /** Once for each submission: whether the scheduler has to know where it comes from, or how it finds the event loop. */
  needsIntroduction(): boolean {
    return (this.isReentrant && findParent(this) !== undefined) || this.backlogLimit?.noteNewcomer() === true;
  }

  /** Straight before that submission. */
  introduce(): void {
    const parent = findParent(this);
    // A parent on credit has no id until now.
    this.prepare();
    if (parent !== undefined) this.send.nest(parent.run.id);
    else this.backlogLimit?.report(this.send);
  }

  /** `send.submit`, unless the credit covers it. Returns its ticket. */
  submit(holder: TicketHolder, terms: Terms, kind: number, keyId: number): number {
    if (!this.credit.takePlace(terms)) {
      this.prepare();
      this.wake();
    } else if (this.#stampedAt !== crossings) {
      this.#stamp();
      // The flush ends the time for which the stamp serves.
      this.callPassed();
    }
    const ticket = this.tickets.issue(holder);
    this.journal.submit(ticket, terms, kind, keyId);
    return ticket;
  }

  /** Gives a run that has ended to the waiter that the credit names, if it names one. `callPassed` must follow. */
  pass(run: Run, terms: Terms, outcome: Outcome): boolean {
    if (!this.credit.hasSuccessorFor(terms)) return false;
    if (this.#stampedAt !== crossings) this.#stamp();
    if (this.#time >= this.#deadline) return false;
    const ticket = this.credit.takeSuccessor(run, this.#time);
    this.journal.pass(run.id, outcome, ticket);
    this.tickets.holderOf(ticket).take?.(run);
    this.#passed[this.#passedCount++] = run;
    return true;
  }

  callPassed(): void {
    if (this.#state !== State.Asleep) return;
    this.#state = State.Passing;
    void resolved.then(this.#flush);
  }

  /** For the very next command. Batches on credit get theirs first, so that the scheduler sees tickets in order. */
  issueTicket(holder: TicketHolder): number {
    this.prepare();
    return this.tickets.issue(holder);
  }

  /** Brings on a flush. */
  wake(): void {
    const state = this.#state;
    if (state >= State.Awake) return;
    this.#state = State.Awake;
    this.credit.end();
    this.shared?.noteBusy(this, true);
    if (state === State.Asleep) void resolved.then(this.#flush);
  }

  /** Whatever is next to be called is called in the very next microtask. */
  hurry(): void {
    if (this.#passedCount > 0) this.callPassed();
    else if (!this.tickets.isEmpty) this.wake();
    else return;
    this.#mayYield = false;
  }

  /** Crosses now. Read the answer at once, since all pools share it. */
  status(): typeof status {
    if (this.credit.isInUse) this.wake();
    return this.settings();
  }

  /** The part of the status that tasks on credit make no difference to. */
  settings(): typeof status {
    this.channel.inspect();
    if (status.hasDecisions) this.wake();
    return status;
  }

  /** Without waiting for a flush. */
  renewCredit(): void {
    this.channel.inspect();
    this.credit.note();
    if (this.#state === State.Asleep) this.credit.accept(false);
  }

  watch(watcher: Watcher): void {
    this.#watcher = watcher;
  }

  ringBy(at: number): void {
    this.#setAlarm(Math.min(at, this.#alarm?.at ?? Infinity), true);
  }

  /** To what the latest flush asked for. */
  restoreAlarm(): void {
    this.#setAlarm(this.#deadline, this.#holdsProcess);
  }

  onAlarm(time: number): void {
    this.send.clock(time);
  }

  /** A batch has finished on credit, so no flush will notice. */
  checkIdle(): void {
    if (this.isQuiet && this.tickets.isEmpty) this.#host.onIdle?.(this);
  }

  /** Of a private pool. Its id goes to another, so it must never flush again. */
  free(): void {
    this.#state = State.Freed;
    this.#alarm?.cancel();
    freePool(this.channel.id);
  }

  #stamp(): void {
    this.journal.clock((this.#time = now()));
    this.#stampedAt = crossings;
  }

  readonly #flush = (): void => {
    const crosses = this.#state === State.Awake;
    const time = crosses ? now() : this.#time;
    if (isTurnOverdue(time) && this.#mayYield) return afterTurn(this.#flush);
    this.#state = State.Asleep;
    this.#mayYield = true;
    this.#stampedAt = -1;
    if (crosses) this.#exchange(time);
    else this.#attemptPassed();
  };

  /** Those that are passed on meanwhile wait for the next flush. */
  #attemptPassed(): void {
    const passed = this.#passed;
    const count = this.#passedCount;
    for (let index = 0; index < count; index++) (passed[index] as Run).attempt();
    this.#passedCount -= count;
    for (let index = 0; index < this.#passedCount; index++) passed[index] = passed[count + index];
  }

  #exchange(time: number): void {
    try {
      this.channel.poll(time);
    } catch (cause) {
      return this.#failAll(cause);
    }
    const { end, nextDeadline, isAwaited } = page;
    this.credit.note();
    this.shared?.noteWaiting(this, page.awaitsPermits);
    if (page.hasMore) this.wake();
    this.#attemptPassed();
    this.router.route(end, time);
    this.#sleep(nextDeadline, isAwaited);
  }

  #sleep(deadline: number, isAwaited: boolean): void {
    const isWatched = this.#watcher?.check() ?? false;
    if (this.#state !== State.Asleep) return;
    this.#deadline = Math.min(deadline, this.#watcher?.checkAt ?? Infinity);
    this.#holdsProcess = isAwaited || isWatched;
    this.restoreAlarm();
    // A watcher has to hear of every task that ends. And a waiter may be the first reason to stay for the timer.
    if (!isWatched && !this.#isBroken) this.credit.accept(isAwaited || deadline === Infinity);
    if (!this.runs.isEmpty || !this.tickets.isEmpty) return;
    this.shared?.noteBusy(this, this.#holdsProcess);
    this.tickets.shrink();
    this.runs.shrink();
    this.#host.onIdle?.(this);
  }

  #setAlarm(at: number, holdsProcess: boolean): void {
    if (at < Infinity && this.#alarm === undefined)
      unreachableAlarms.register(this.channel, new WeakRef((this.#alarm = new Alarm(this))));
    this.#alarm?.set(at, holdsProcess, holdsProcess || !this.runs.isEmpty || !this.tickets.isEmpty ? this : undefined);
  }

  /** The scheduler panicked. Nothing more will be decided, so every task is failed, now and at each later flush. */
  #failAll(cause: unknown): void {
    const error = new Error(`The scheduler of '${this.name}' has failed, which is a bug in spillway`, { cause });
    this.#isBroken = true;
    this.#passedCount = 0;
    this.shared?.noteWaiting(this, false);
    const holders = this.tickets.holders();
    for (const run of this.runs.all()) run.crash(error);
    for (const holder of holders) holder.crash?.(error);
    for (const holder of holders) holder.retire();
    this.#sleep(Infinity, false);
  }
}
