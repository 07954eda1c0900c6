import { EventEmitter } from 'node:events';
import { map, mapSettled } from './batch/map.js';
import { Stream } from './batch/stream.js';
import { callTask, checkTasks, type Form, parseWork, type Work } from './batch/work.js';
import { now } from './clock.js';
import { Core } from './core/core.js';
import { NO_KEY } from './core/names/keys.js';
import { checkRequirements, requireKeys } from './core/requirements.js';
import { CallJob } from './core/task/call.js';
import { findParent } from './core/task/nesting.js';
import { offer } from './core/task/offer.js';
import { acquire } from './core/task/permit.js';
import { TaskJob } from './core/task/task.js';
import { excuse } from './core/task/verdicts.js';
import { Waiting } from './core/waiting.js';
import {
  CALL,
  type Callee,
  CLIENT,
  type ClientPort,
  type Generation,
  type Metrics,
  METRICS,
  TRACE,
  type Tracing,
} from './internal.js';
import { Events } from './observe/events.js';
import { inspect } from './observe/inspect.js';
import { takeMetrics, takeStats } from './observe/snapshots.js';
import type { PoolEvents, PoolStats, TaskInfo } from './observe/types.js';
import { checkWithinBounds } from './options/adaptive.js';
import { MAP_OPTIONS, SETTLED_OPTIONS, STREAM_OPTIONS } from './options/batch.js';
import {
  checkDuration,
  checkFinite,
  checkLimit,
  checkOptions,
  checkSignal,
  checkString,
  checkTask,
  namesWithout,
  rejected,
} from './options/check.js';
import { parseCooldown } from './options/cooldown.js';
import { parseKeyOption } from './options/keys.js';
import { checkConcurrency, checkMaxQueue, checkRate } from './options/limits.js';
import { parseSettings } from './options/pool.js';
import { checkQuotas } from './options/quotas.js';
import { parseRetry } from './options/retry.js';
import { parseTaskOptions, TASK_OPTIONS, type CheckedOptions } from './options/task.js';
import type { Windows } from './protocol.js';
import { checkShared } from './shared/handle.js';
import type {
  BatchOptions,
  MapOptions,
  Mapper,
  Offer,
  Permit,
  PoolOptions,
  Quotas,
  Rate,
  Remainders,
  Results,
  SettledResults,
  Source,
  StreamOptions,
  StreamResult,
  Task,
  TaskOptions,
} from './types.js';

const MAP: Form = { options: MAP_OPTIONS, allowAsync: true };
const SETTLED: Form = { options: SETTLED_OPTIONS, allowAsync: false };
const STREAM: Form = { options: STREAM_OPTIONS, allowAsync: true };
const PERMIT_OPTIONS = namesWithout(TASK_OPTIONS, 'retry');
const READY_OPTIONS = new Set(['signal']);
const INSPECT_OPTIONS = new Set(['limit']);
const CLOSE_OPTIONS = new Set(['grace']);

const maxDelayOf = (retry: TaskOptions['retry']) => (typeof retry === 'object' ? retry.maxDelay : undefined);

/**
 * A concurrency limit behind a bounded priority queue.
 *
 * A task never starts inside the call that submits it, and runs in its submitter's AsyncLocalStorage
 * context. Methods that return a Promise reject on bad arguments; the others throw.
 */
export class Pool extends EventEmitter<PoolEvents> implements AsyncDisposable {
  readonly #core: Core;
  readonly #defaults: CheckedOptions;
  readonly #givenMaxDelay: number | undefined;
  #maxQueue: number;
  #rate: Rate | undefined;
  #quotas: Quotas | undefined;
  #waiting: Waiting | undefined;
  #streams: Set<{ drain(): void }> | undefined;

  constructor(options: PoolOptions) {
    super();
    const settings = parseSettings(options);
    this.#core = new Core(settings, checkShared(options.shared), (core) => new Events(this, core));
    this.#defaults = settings.defaults;
    this.#givenMaxDelay = maxDelayOf(options.retry);
    this.#maxQueue = settings.maxQueue;
    this.#rate = settings.rate;
    this.#quotas = settings.quotas;
  }

  /** Runs `task` when it has a slot, and settles as it does. A refusal rejects with a PoolError. */
  run<T>(task: Task<T>, options?: TaskOptions): Promise<T> {
    return new Promise((resolve, reject) => {
      checkTask('task', task);
      this.#submit(task, this.#check(options, TASK_OPTIONS), resolve, reject);
    });
  }

  /** `run`, with the admission known at once: for answering 202 or 503. */
  offer<T>(task: Task<T>, options?: TaskOptions): Offer<T> {
    checkTask('task', task);
    const checked = this.#check(options, TASK_OPTIONS);
    this.#waiting?.onSubmission();
    return offer(this.#core, checked, task);
  }

  /** A slot for work that outlives one function, such as a response body being streamed. */
  acquire(options?: Omit<TaskOptions, 'retry'>): Promise<Permit> {
    return new Promise((resolve, reject) => {
      const checked = this.#check(options, PERMIT_OPTIONS);
      // No `totalTimeout` bounds how long a permit is held.
      const timeout = options?.timeout === undefined ? this.#defaults.timeout : checked.timeout;
      this.#waiting?.onSubmission();
      acquire(this.#core, { ...checked, timeout }, resolve, reject);
    });
  }

  /** `fn`, with every call going through `run`. Arguments and `this` are passed on. */
  wrap<A extends unknown[], R>(
    fn: (...args: A) => R | PromiseLike<R>,
    options?: TaskOptions,
  ): (...args: A) => Promise<R> {
    checkTask('fn', fn);
    const checked = this.#check(options, TASK_OPTIONS);
    const run = (task: Task<R>): Promise<R> =>
      new Promise((resolve, reject) => this.#submit(task, checked, resolve, reject));
    return function (this: unknown, ...args) {
      return run(() => fn.apply(this, args));
    };
  }

  /** Results in input order. The source is read as slots open, never all at once. */
  map<I, R>(items: Source<I>, mapper: Mapper<I, R>, options?: MapOptions<I>): Promise<Awaited<R>[]> {
    return this.#collect(map<I, Awaited<R>>, MAP, items, mapper, options);
  }

  /**
   * One entry for each item, always: those cut short by refusal, abort or deadline are 'rejected' with that
   * reason. So the source must be finite; for one that is long, endless or asynchronous, use `stream`.
   */
  mapSettled<I, R>(
    items: Iterable<I>,
    mapper: Mapper<I, R>,
    options?: BatchOptions<I>,
  ): Promise<PromiseSettledResult<Awaited<R>>[]> {
    return this.#collect(mapSettled<I, Awaited<R>>, SETTLED, items, mapper, options);
  }

  /** `map` over task functions, keeping each one's type. */
  async all<const T extends readonly Task<unknown>[]>(tasks: T, options?: MapOptions): Promise<Results<T>> {
    return (await this.map(checkTasks(tasks), callTask, options)) as Results<T>;
  }

  /** `mapSettled` over task functions, keeping each one's type. */
  async allSettled<const T extends readonly Task<unknown>[]>(
    tasks: T,
    options?: BatchOptions,
  ): Promise<SettledResults<T>> {
    return (await this.mapSettled(checkTasks(tasks), callTask, options)) as SettledResults<T>;
  }

  /**
   * For long or endless sources, such as a message queue. A failed item is yielded; refusal, abort, deadline
   * and a failing source throw. Leaving the loop closes the source and aborts the running items.
   * On `close` it stops reading, yields every item that it took, then throws POOL_CLOSED.
   */
  stream<I, R>(
    items: Source<I>,
    mapper: Mapper<I, R>,
    options?: StreamOptions<I>,
  ): AsyncIterableIterator<StreamResult<I, Awaited<R>>> {
    const defaults =
      options?.totalTimeout === undefined ? { ...this.#defaults, totalTimeout: Infinity } : this.#defaults;
    const work = parseWork(STREAM, defaults, items, mapper, options, this.#core);
    const host = { streams: (this.#streams ??= new Set()), onSubmission: () => this.#waiting?.onSubmission() };
    return new Stream<I, Awaited<R>>(this.#core, work, host).iterator();
  }

  get name(): string {
    return this.#core.name;
  }

  /** Takes effect at once. Lowering it disturbs no running task. With `adaptive`, it moves on from there. */
  get concurrency(): number {
    return this.#core.bridge.concurrency;
  }

  set concurrency(value: number) {
    this.#configure({ concurrency: checkWithinBounds(checkConcurrency(value), this.#core.settings.adaptive) });
    this.#core.observer?.concurrency('set');
  }

  /** Takes effect at once. Lowering it disturbs no waiter. */
  get maxQueue(): number {
    return this.#maxQueue;
  }

  set maxQueue(value: number) {
    this.#configure({ maxQueue: (this.#maxQueue = checkMaxQueue(value)) });
  }

  /** Takes effect at once, and counts the starts that the previous rate still remembered. */
  get rate(): Rate | undefined {
    return this.#rate;
  }

  set rate(value: Rate | undefined) {
    this.#configure({ windows: this.#core.windowsOf((this.#rate = checkRate(value)), this.#quotas) });
  }

  /** Takes effect at once, and remembers what was used under the same name. */
  get quotas(): Quotas | undefined {
    return this.#quotas;
  }

  set quotas(value: Quotas | undefined) {
    const quotas = checkQuotas('quotas', value);
    this.#configure({ windows: this.#core.windowsOf(this.#rate, quotas) });
    this.#quotas = quotas;
  }

  /** Tasks that hold a slot of their own, counting what was submitted earlier in the same tick. */
  get running(): number {
    return this.#core.bridge.status().running;
  }

  /** Waiters, counting what was submitted earlier in the same tick. */
  get queued(): number {
    return this.#core.bridge.status().queued;
  }

  get paused(): boolean {
    return this.#core.bridge.status().isPaused;
  }

  get closed(): boolean {
    return this.#core.bridge.status().isClosed;
  }

  /** Gives no more slots until `resume`. A closed pool cannot be paused. */
  pause(): void {
    this.#configure({ isPaused: true });
  }

  resume(): void {
    this.#configure({ isPaused: false });
  }

  /**
   * Starts no attempt, retries included, for this long: milliseconds, or a Retry-After header as it came. With a `key`,
   * only that key waits. A later call can only lengthen it: see `clearCooldown`.
   */
  cooldown(duration: number | string, options: { key?: string | undefined } = {}): void {
    const { pause, key } = parseCooldown(duration, options);
    if (key !== undefined) requireKeys(this.#core, 'a cooldown has a `key`');
    this.#core.coolDown(pause, key);
  }

  /** Ends the pool's cooldown now, or one key's, and the pause of each retry that would have ended within it. */
  clearCooldown(options: { key?: string | undefined } = {}): void {
    const key = parseKeyOption(options);
    if (key !== undefined) requireKeys(this.#core, 'a cooldown has a `key`');
    this.#core.bridge.send.clearCooldown(now(), this.#core.keys?.intern(key) ?? NO_KEY);
  }

  /** Of the pool, or of one key: for RateLimit headers and usage pages. Asking takes no quota, and keeps no key. */
  remaining(options: { key?: string | undefined } = {}): Remainders {
    return this.#core.remaining(parseKeyOption(options));
  }

  /** Resolves when a task would not be refused. One caller wakes for each free place. */
  ready(options: { signal?: AbortSignal | undefined } = {}): Promise<void> {
    return new Promise((resolve, reject) => {
      checkOptions('options', options, READY_OPTIONS);
      const signal = checkSignal(options.signal);
      if (signal?.aborted) throw signal.reason;
      this.#watch().ready(signal, findParent(this.#core), resolve, reject);
    });
  }

  /** Resolves when nothing runs or waits, and a limit in Redis has its slots back or is out of reach. */
  idle(): Promise<void> {
    return new Promise((resolve) => this.#watch().idle(resolve));
  }

  /** Moves the waiters that have this `id` to the back of that priority. Returns how many. A batch counts as one. */
  setPriority(id: string, priority: number): number {
    checkString('id', id);
    checkFinite('priority', priority);
    return this.#core.ids.setPriority(id, priority);
  }

  /** Rejects every waiter with CLEARED. Returns how many. */
  clear(): number {
    this.#core.bridge.send.clear(now());
    return this.#core.bridge.affected;
  }

  /**
   * Refuses new work with POOL_CLOSED, resumes if paused, and lets accepted work finish. After `grace`
   * (default Infinity) the rest is rejected and aborted with POOL_CLOSED. Resolves when idle,
   * which may take `grace` plus `abortGrace`.
   */
  async close(options: { grace?: number | undefined } = {}): Promise<void> {
    checkOptions('options', options, CLOSE_OPTIONS);
    const { grace = Infinity } = options;
    checkDuration('grace', grace);
    this.#core.bridge.send.close(now(), grace);
    this.#waiting?.onClose();
    this.#streams?.forEach((stream) => stream.drain());
    await this.idle();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Always on. */
  stats(): PoolStats {
    return takeStats(this.#core, this.#maxQueue);
  }

  /** Plain data, oldest first, at most `limit` (default 100) of each. `running` has only tasks that have been called. */
  inspect(options: { limit?: number | undefined } = {}): { running: TaskInfo[]; waiting: TaskInfo[] } {
    checkOptions('options', options, INSPECT_OPTIONS);
    const { limit = 100 } = options;
    return inspect(this.#core, checkLimit('limit', limit, 0));
  }

  /** @internal */
  [TRACE](tracing: Tracing): () => void {
    return (this.#core.observer as Events).setTracing(tracing);
  }

  /** @internal */
  [METRICS](): Metrics {
    return takeMetrics(this.#core, this.#maxQueue);
  }

  /** @internal */
  [CALL](fn: Callee, args: unknown[], generation: Generation): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.#waiting?.onSubmission();
      const job = new CallJob(this.#core, this.#defaults, fn, resolve, reject);
      job.args = args;
      job.generation = generation;
      job.submit();
    });
  }

  /** @internal */
  [CLIENT](): ClientPort {
    const core = this.#core;
    return {
      isShared: core.shared !== undefined,
      hasKeys: core.keys?.areLimited === true,
      mayHaveQuota: (name) =>
        core.keys?.callsHooks === true || core.quotas.isDeclared(name) || core.shared?.hasQuota(name) === true,
      retryOf: (retry) =>
        retry === undefined
          ? { policy: this.#defaults.retry, maxDelay: this.#givenMaxDelay }
          : { policy: parseRetry(retry), maxDelay: maxDelayOf(retry) },
      coolDown(pause, scope, key) {
        if (scope === 'shared') core.shared?.coolDownAll(pause);
        else core.coolDown(pause, scope === 'key' ? key : undefined);
      },
      excuse,
    };
  }

  #check(options: TaskOptions | undefined, known: ReadonlySet<string>): CheckedOptions {
    if (options === undefined) return this.#defaults;
    const checked = parseTaskOptions(options, this.#defaults, known);
    checkRequirements(this.#core, checked);
    return checked;
  }

  #submit<T>(
    task: Task<T>,
    checked: CheckedOptions,
    onValue: (value: T) => void,
    onError: (error: unknown) => void,
  ): void {
    this.#waiting?.onSubmission();
    new TaskJob(this.#core, checked, task, onValue, onError).submit();
  }

  #collect<I, T>(
    collect: (core: Core, work: Work<I>) => Promise<T>,
    form: Form,
    items: Source<I>,
    mapper: Mapper<I, unknown>,
    options: MapOptions<I> | undefined,
  ): Promise<T> {
    try {
      const work = parseWork(form, this.#defaults, items, mapper, options, this.#core);
      this.#waiting?.onSubmission();
      return collect(this.#core, work);
    } catch (error) {
      return rejected(error);
    }
  }

  #watch(): Waiting {
    return (this.#waiting ??= new Waiting(this.#core));
  }

  #configure(change: { concurrency?: number; maxQueue?: number; isPaused?: boolean; windows?: Windows }): void {
    this.#core.bridge.send.configure(now(), change.concurrency, change.maxQueue, change.isPaused, change.windows);
  }
}
