import { EventEmitter } from 'node:events';
import { map, mapSettled } from './batch/map.js';
import { Stream } from './batch/stream.js';
import { callTask, checkTasks, type Form, parseWork, type Work } from './batch/work.js';
import { now } from './clock.js';
import { CallJob } from './core/call.js';
import { Driver } from './core/driver.js';
import { offer } from './core/offer.js';
import { acquire } from './core/permit.js';
import { checkRequirements, requireKeys } from './core/requirements.js';
import { TaskJob } from './core/task.js';
import { Waiting } from './core/waiting.js';
import { PoolError } from './errors.js';
import { CALL, type Callee, type Generation, type Metrics, METRICS, TRACE, type Tracing } from './internal.js';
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
  rejected,
} from './options/check.js';
import { checkConcurrency, checkMaxQueue, checkRate } from './options/limits.js';
import { parseSettings } from './options/pool.js';
import { checkQuotas } from './options/quotas.js';
import { parseCooldown } from './options/retry.js';
import { parseTerms, TASK_OPTIONS, type Terms, withinTime } from './options/terms.js';
import { checkShared } from './shared/member.js';
import type {
  BatchOptions,
  MapOptions,
  Mapper,
  Offer,
  Permit,
  PoolOptions,
  Quotas,
  Rate,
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
const PERMIT_OPTIONS = new Set([...TASK_OPTIONS].filter((name) => name !== 'retry'));
const READY_OPTIONS = new Set(['signal']);
const INSPECT_OPTIONS = new Set(['limit']);
const CLOSE_OPTIONS = new Set(['grace']);

/**
 * A concurrency limit behind a bounded priority queue.
 *
 * A task never starts inside the call that submits it, and runs in its submitter's AsyncLocalStorage
 * context. Methods that return a Promise reject on bad arguments; the others throw.
 */
export class Pool extends EventEmitter<PoolEvents> implements AsyncDisposable {
  readonly #driver: Driver;
  readonly #defaults: Terms;
  readonly #totalTimeout: number;
  #maxQueue: number;
  #rate: Rate | undefined;
  #quotas: Quotas | undefined;
  #waiting: Waiting | undefined;
  #streams: Set<{ drain(): void }> | undefined;

  constructor(options: PoolOptions) {
    super();
    const settings = parseSettings(options);
    const observer = new Events(this, settings.concurrency);
    this.#driver = observer.driver = new Driver(settings, { observer, shared: checkShared(options.shared) });
    this.#defaults = settings.defaults;
    this.#totalTimeout = settings.totalTimeout;
    this.#maxQueue = settings.maxQueue;
    this.#rate = settings.rate;
    this.#quotas = settings.quotas;
  }

  /** Runs `task` when it has a slot, and settles as it does. A refusal rejects with a PoolError. */
  run<T>(task: Task<T>, options?: TaskOptions): Promise<T> {
    return new Promise((resolve, reject) => {
      checkTask('task', task);
      this.#submit(task, this.#termsOf(options, TASK_OPTIONS), resolve, reject);
    });
  }

  /** `run`, with the admission known at once: for answering 202 or 503. */
  offer<T>(task: Task<T>, options?: TaskOptions): Offer<T> {
    checkTask('task', task);
    const terms = this.#termsOf(options, TASK_OPTIONS);
    this.#waiting?.onSubmission();
    return offer(this.#driver, withinTime(terms, this.#totalTimeout), task);
  }

  /** A slot for work that outlives one function, such as a response body being streamed. */
  acquire(options?: Omit<TaskOptions, 'retry'>): Promise<Permit> {
    return new Promise((resolve, reject) => {
      const terms = this.#termsOf(options, PERMIT_OPTIONS);
      this.#waiting?.onSubmission();
      acquire(this.#driver, terms, this.#totalTimeout, resolve, reject);
    });
  }

  /** `fn`, with every call going through `run`. Arguments and `this` are passed on. */
  wrap<A extends unknown[], R>(
    fn: (...args: A) => R | PromiseLike<R>,
    options?: TaskOptions,
  ): (...args: A) => Promise<R> {
    checkTask('fn', fn);
    const terms = this.#termsOf(options, TASK_OPTIONS);
    const run = (task: Task<R>): Promise<R> =>
      new Promise((resolve, reject) => this.#submit(task, terms, resolve, reject));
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
    const work = parseWork(STREAM, this.#defaults, items, mapper, options, this.#driver);
    const host = { streams: (this.#streams ??= new Set()), onSubmission: () => this.#waiting?.onSubmission() };
    return new Stream<I, Awaited<R>>(this.#driver, work, host).iterator();
  }

  get name(): string {
    return this.#driver.name;
  }

  /** Takes effect at once. Lowering it disturbs no running task. With `adaptive`, it moves on from there. */
  get concurrency(): number {
    return this.#driver.settings().concurrency;
  }

  set concurrency(value: number) {
    this.#driver.send.setConcurrency(checkWithinBounds(checkConcurrency(value), this.#driver.adaptation?.options));
    this.#driver.observer?.concurrency('set');
  }

  /** Takes effect at once. Lowering it disturbs no waiter. */
  get maxQueue(): number {
    return this.#maxQueue;
  }

  set maxQueue(value: number) {
    this.#driver.send.setMaxQueue((this.#maxQueue = checkMaxQueue(value)));
  }

  /** Takes effect at once, and counts the starts that the previous rate still remembered. */
  get rate(): Rate | undefined {
    return this.#rate;
  }

  set rate(value: Rate | undefined) {
    this.#driver.send.setRate((this.#rate = checkRate(value)));
    // Tasks that have their slots and have not been called count too.
    this.#driver.renewCredit();
  }

  /** Takes effect at once, and remembers what was used under the same name. */
  get quotas(): Quotas | undefined {
    return this.#quotas;
  }

  set quotas(value: Quotas | undefined) {
    const quotas = checkQuotas('quotas', value);
    this.#driver.send.setQuotas(this.#driver.quotaNames().declareForPool(quotas));
    this.#quotas = quotas;
    this.#driver.renewCredit();
  }

  /** Tasks that hold a slot of their own, counting what was submitted earlier in the same tick. */
  get running(): number {
    return this.#driver.status().running;
  }

  /** Waiters, counting what was submitted earlier in the same tick. */
  get queued(): number {
    return this.#driver.status().queued;
  }

  get paused(): boolean {
    return this.#driver.settings().isPaused;
  }

  get closed(): boolean {
    return this.#driver.settings().isClosed;
  }

  /** Gives no more slots until `resume`. A closed pool cannot be paused. */
  pause(): void {
    this.#driver.send.pause();
  }

  resume(): void {
    this.#driver.send.resume();
  }

  /**
   * Starts no attempt, retries included, for this long: milliseconds, or a Retry-After header as it came. With a `key`,
   * only that key waits. A later call can only lengthen it.
   */
  cooldown(duration: number | string, options: { key?: string | undefined } = {}): void {
    const { pause, key } = parseCooldown(duration, options);
    if (key !== undefined) requireKeys(this.#driver, 'a cooldown has a `key`');
    this.#driver.coolDown(pause, key);
  }

  /** Resolves when a task would not be refused. One caller wakes for each free place. */
  ready(options: { signal?: AbortSignal | undefined } = {}): Promise<void> {
    return new Promise((resolve, reject) => {
      checkOptions('options', options, READY_OPTIONS);
      const signal = checkSignal(options.signal);
      if (signal?.aborted) throw signal.reason;
      if (this.closed) throw new PoolError('POOL_CLOSED', { pool: this.name });
      this.#watch().ready(signal, resolve, reject);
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
    return this.#driver.ids?.setPriority(this.#driver, id, priority) ?? 0;
  }

  /** Rejects every waiter with CLEARED. Returns how many. */
  clear(): number {
    this.#driver.send.clear();
    return this.#driver.status().cleared;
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
    this.#driver.send.clock(now());
    this.#driver.send.close(grace);
    this.#waiting?.onClose();
    this.#streams?.forEach((stream) => stream.drain());
    await this.idle();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Always on. */
  stats(): PoolStats {
    return takeStats(this.#driver, this.#maxQueue);
  }

  /** Plain data, oldest first, at most `limit` (default 100) of each. `running` has only tasks that have been called. */
  inspect(options: { limit?: number | undefined } = {}): { running: TaskInfo[]; waiting: TaskInfo[] } {
    checkOptions('options', options, INSPECT_OPTIONS);
    const { limit = 100 } = options;
    return inspect(this.#driver, checkLimit('limit', limit, 0));
  }

  /** @internal */
  [TRACE](tracing: Tracing): () => void {
    return (this.#driver.observer as Events).trace(tracing);
  }

  /** @internal */
  [METRICS](): Metrics {
    return takeMetrics(this.#driver, this.#maxQueue);
  }

  /** @internal */
  [CALL](fn: Callee, args: unknown[], generation: Generation): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.#waiting?.onSubmission();
      const job = new CallJob(this.#driver, this.#defaults, fn, resolve, reject);
      job.args = args;
      job.generation = generation;
      job.submit();
    });
  }

  #termsOf(options: TaskOptions | undefined, known: ReadonlySet<string>): Terms {
    if (options === undefined) return this.#defaults;
    const terms = parseTerms(options, this.#defaults, known);
    checkRequirements(this.#driver, terms);
    return terms;
  }

  #submit<T>(task: Task<T>, terms: Terms, onValue: (value: T) => void, onError: (error: unknown) => void): void {
    this.#waiting?.onSubmission();
    new TaskJob(this.#driver, withinTime(terms, this.#totalTimeout), task, onValue, onError).submit();
  }

  #collect<I, T>(
    collect: (driver: Driver, work: Work<I>) => Promise<T>,
    form: Form,
    items: Source<I>,
    mapper: Mapper<I, unknown>,
    options: MapOptions<I> | undefined,
  ): Promise<T> {
    try {
      const work = parseWork(form, this.#defaults, items, mapper, options, this.#driver);
      this.#waiting?.onSubmission();
      work.plan.terms = withinTime(work.plan.terms, this.#totalTimeout);
      return collect(this.#driver, work);
    } catch (error) {
      return rejected(error);
    }
  }

  #watch(): Waiting {
    this.#driver.watch((this.#waiting ??= new Waiting(this.#driver, this.#defaults.maxWait > 0)));
    return this.#waiting;
  }
}
