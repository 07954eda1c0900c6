import { now } from '../clock.js';
import type { Settings } from '../options/pool.js';
import { Cause, type Circuit, type Windows } from '../protocol.js';
import type { Quotas, Rate, Remainders } from '../types.js';
import { warnThrew } from '../warnings.js';
import { Bridge } from './bridge/bridge.js';
import { newHandle } from './bridge/native.js';
import type { PoolEntry } from './bridge/entries.js';
import { BacklogLimit } from './loop/backlog.js';
import { runIfNext, schedule, type Step } from './loop/ready.js';
import { neutralScope } from './loop/scope.js';
import { Ids } from './names/ids.js';
import { Keys, NO_KEY } from './names/keys.js';
import { Kinds } from './names/kinds.js';
import { QuotaNames } from './names/quota-names.js';
import type { LoggedCall, Observer, RunInfo, SharedHandle, SharingPool } from './ports.js';
import { remaindersOf } from './names/remainders.js';
import { checkRequirements } from './requirements.js';
import { Runs } from './task/runs.js';
import { Stacks } from './task/stacks.js';

const CAUSES: Record<Cause, string> = {
  [Cause.Headroom]: 'headroom',
  [Cause.Latency]: 'latency',
  [Cause.Overload]: 'overload',
  [Cause.Trial]: 'probe',
};

/** One pool, as its tasks and batches reach it: its settings, its bridge, and its numbers for users' names. */
export class Core implements PoolEntry, SharingPool, Step {
  readonly id: number;
  readonly name: string;
  readonly settings: Settings;
  readonly bridge: Bridge;
  readonly runs = new Runs<RunInfo & { poolIndex: number }>();
  readonly stacks = new Stacks();
  readonly kinds = new Kinds();
  readonly ids = new Ids();
  readonly quotas: QuotaNames;
  /** A pool has keys only with `perKey`, a breaker for each key or a shared limit. */
  readonly keys: Keys | undefined;
  readonly backlogLimit: BacklogLimit | undefined;
  readonly shared: SharedHandle | undefined;
  readonly observer: Observer | undefined;
  readonly onActivity: PoolEntry['onActivity'];
  /** The open batches that `idle` waits for, even while they have no item. */
  busyBatches = 0;
  /** The calls that were logged last, all at one time. Only a coarse or fake clock gives more than one. */
  latestCalls: LoggedCall[] = [];
  readonly #events: (() => void)[] = [];

  constructor(settings: Settings, shared?: SharedHandle, observe?: (core: Core) => Observer) {
    this.name = settings.name;
    this.settings = settings;
    this.shared = shared;
    this.quotas = new QuotaNames(shared);
    this.keys = settings.perKey && new Keys(settings.perKey, settings.limitsKeys, this.quotas, shared);
    this.backlogLimit = settings.maxEventLoopBusy < Infinity ? new BacklogLimit(settings.maxEventLoopBusy) : undefined;
    this.onActivity = shared && ((isBusy, awaitsPermits) => shared.noteActivity(this, isBusy, awaitsPermits));
    const windows = (settings.rate ?? settings.quotas) && this.windowsOf(settings.rate, settings.quotas);
    checkRequirements(this, settings.defaults);
    // Named one by one, since spreading them costs as much as the rest of making a pool.
    const { concurrency, maxQueue, overflow, order, abortGrace, retryBudget, breaker, adaptive } = settings;
    const handle = newHandle();
    this.id = handle.id;
    this.bridge = new Bridge(this, handle, {
      concurrency,
      maxQueue,
      overflow,
      order,
      totalTimeout: settings.defaults.totalTimeout,
      isFair: settings.perKey?.isFair === true,
      abortGrace,
      keepsStats: !settings.isPrivate,
      windows,
      perKey: this.keys?.defaults,
      retryBudget,
      breaker,
      adaptive: adaptive && { min: adaptive.min, max: adaptive.max, epoch: Date.now() - now() },
    });
    this.observer = observe?.(this);
    if (shared === undefined) return;
    if (!shared.attach(this)) this.bridge.send.close(now(), 0);
    this.quotas.onChange((names) => shared.nameQuotas(this, names));
  }

  /** Declares these quotas in place of those that the pool had. */
  windowsOf(rate: Rate | undefined, quotas: Quotas | undefined): Windows {
    return { rate, quotas: this.quotas.declareForPool(quotas) };
  }

  /** Starts a cooldown for this key, or without one, for the whole pool. */
  coolDown(duration: number, key: string | undefined, time = now()): void {
    this.bridge.send.cooldown(time, this.keys?.intern(key) ?? NO_KEY, duration, false);
  }

  noteSharedCooldown(duration: number, key: string | undefined): void {
    this.bridge.send.cooldown(now(), this.keys?.intern(key) ?? NO_KEY, duration, true);
  }

  /** Asks `limitsFor` again, since a task of this key has ended. If it throws, the key keeps its limits. */
  reviewKey(key: string | undefined): void {
    const { keys } = this;
    if (key === undefined || keys?.callsHooks !== true || keys.find(key) === undefined) return;
    try {
      const update = keys.updateFor(key);
      // The hook may have had the key forgotten.
      const id = keys.find(key) ?? NO_KEY;
      const news = keys.ifNew(id, update);
      if (news !== undefined) this.bridge.send.updateKey(now(), id, news);
    } catch (error) {
      warnThrew('`perKey.limitsFor`', error);
    }
  }

  /** What is left of this key's rate and quotas, or without one, of the pool's. It may call `limitsFor`. */
  remaining(key: string | undefined): Remainders {
    const { bridge, keys, quotas } = this;
    if (key !== undefined && keys === undefined) return remaindersOf([]);
    const update = keys?.updateFor(key);
    const id = keys?.intern(key) ?? NO_KEY;
    bridge.send.askRemaining(now(), id, keys?.ifNew(id, update));
    const balances = bridge.balances.splice(0);
    return remaindersOf(
      balances.map(({ quota, balance }) => ({ quota: quota === undefined ? quota : quotas.nameOf(quota), ...balance })),
    );
  }

  sync(): void {
    this.bridge.status();
  }

  collectAll(): void {
    this.bridge.send.collectAll(now());
  }

  wake(): void {
    this.bridge.followUp();
  }

  onForgetKey(key: number): void {
    this.keys?.forget(key);
  }

  onBreaker(id: number, circuit: Circuit): void {
    const key = this.keys?.nameOf(id);
    this.#addEvent(() => this.observer?.breaker(key, circuit));
  }

  onAdapt(cause: Cause): void {
    this.#addEvent(() => this.observer?.concurrency(CAUSES[cause]));
  }

  /** Emits the oldest event about the pool as a whole. A listener's tasks are nobody's children. */
  step(): void {
    neutralScope.runInAsyncScope(this.#events.shift() as () => void);
  }

  /** Emits the events that no other step has to come before. */
  announce(): void {
    if (this.#events.length > 0) runIfNext(this);
  }

  #addEvent(emit: () => void): void {
    this.#events.push(emit);
    schedule(this);
  }
}
