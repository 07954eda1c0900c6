import type { EventEmitter } from 'node:events';
import { now } from '../clock.js';
import type { Driver } from '../core/driver.js';
import type { Observer } from '../core/ports.js';
import type { Run } from '../core/run.js';
import type { Tracing } from '../internal.js';
import { describe } from '../options/check.js';
import type { Terms } from '../options/terms.js';
import { type Circuit, Outcome, type Rejection } from '../protocol.js';
import { emitSafely } from '../warnings.js';
import { CIRCUITS, OUTCOMES } from './names.js';
import { Traces } from './traces.js';
import type { PoolEvents, TaskRecord } from './types.js';

type Key = TaskRecord['key'];
type Load = Pick<TaskRecord, 'concurrency' | 'running'>;

/** Builds and emits a pool's events, and passes them on to its traces. Nothing is built unless someone listens. */
export class Events implements Observer {
  /** Set as soon as there is one. */
  driver!: Driver;
  readonly #emitter: EventEmitter<PoolEvents>;
  #announcedConcurrency: number;
  #traces: Traces | undefined;

  constructor(emitter: EventEmitter<PoolEvents>, concurrency: number) {
    this.#emitter = emitter;
    this.#announcedConcurrency = concurrency;
  }

  get wantsRecords(): boolean {
    return this.#hasRecordListener || this.#traces?.isActive === true;
  }

  get #hasRecordListener(): boolean {
    // Most pools have no listener of any event, and that is much cheaper to ask.
    return (
      (this.#emitter as { _eventsCount?: number })._eventsCount !== 0 && this.#emitter.listenerCount('settled') > 0
    );
  }

  /** Returns its undo. */
  trace(tracing: Tracing): () => void {
    const { driver } = this;
    const traces = (this.#traces ??= new Traces(driver.name));
    if (traces.tracing !== undefined) {
      throw new Error(
        `Expected \`pool\` to have no tracer yet, got ${describe(driver.name)} again. Undo the earlier one first.`,
      );
    }
    traces.tracing = tracing;
    driver.wrapsCalls = true;
    return () => {
      if (traces.tracing === tracing) traces.tracing = undefined;
    };
  }

  call(run: Run, terms: Terms, invoke: () => unknown): unknown {
    return this.#traces?.isActive ? this.#traces.call(run, terms, invoke) : invoke();
  }

  recordRun(run: Run, terms: Terms, outcome: Outcome, error: unknown): (() => void) | undefined {
    this.#traces?.end(run, terms, { outcome: OUTCOMES[outcome], error });
    if (!this.#hasRecordListener) return undefined;
    const record = this.#record(terms, run.key, outcome, error, run.submittedAt, run);
    record.attempts = run.attempts;
    if (run.attempts > 0) {
      record.startedAt = Math.min(record.endedAt, record.submittedAt + Math.max(0, run.startedAt - run.submittedAt));
    }
    return () => this.#emit('settled', record);
  }

  turnedAway(terms: Terms, key: Key, outcome: Outcome, error: unknown, rejection?: Rejection): void {
    if (outcome !== Outcome.Fulfilled) {
      this.#traces?.turnedAway(
        terms,
        key,
        { outcome: OUTCOMES[outcome], error },
        rejection?.waited ?? 0,
        rejection?.blockedBy,
      );
    }
    if (!this.#hasRecordListener) return;
    this.#emit(
      'settled',
      this.#record(terms, key, outcome, error, rejection?.submittedAt ?? Infinity, this.driver.status()),
    );
  }

  /** It asks for the limit, since user code may have set another after a decision was made. */
  concurrency(reason: string): void {
    const [from, to] = [this.#announcedConcurrency, this.driver.settings().concurrency];
    this.#announcedConcurrency = to;
    if (from !== to) this.#emit('concurrency', { pool: this.driver.name, from, to, reason });
  }

  retry(run: Run, terms: Terms, outcome: Outcome, delay: number): void {
    const { attempts: attempt, lastError: error } = run;
    this.#traces?.retry(run, { outcome: OUTCOMES[outcome], error });
    if (this.#emitter.listenerCount('retry') === 0) return;
    const { name, kinds } = this.driver;
    this.#emit('retry', withId(terms, { pool: name, kind: kinds.label(terms.kind), attempt, delay, error }));
  }

  breaker(key: Key, circuit: Circuit): void {
    this.#emit('breaker', { pool: this.driver.name, key, state: CIRCUITS[circuit] });
  }

  #emit<Name extends keyof PoolEvents>(name: Name, event: PoolEvents[Name][0]): void {
    emitSafely(this.#emitter as EventEmitter, name, event);
  }

  #record(
    terms: Terms,
    key: Key,
    outcome: Outcome,
    error: unknown,
    submittedAt: number,
    { concurrency, running }: Load,
  ): TaskRecord {
    const { name, kinds } = this.driver;
    const endedAt = Date.now();
    return withId(terms, {
      pool: name,
      kind: kinds.label(terms.kind),
      key,
      priority: terms.priority,
      outcome: OUTCOMES[outcome],
      error,
      attempts: 0,
      submittedAt: endedAt - Math.max(0, now() - submittedAt),
      startedAt: undefined,
      endedAt,
      concurrency,
      running,
    });
  }
}

function withId<Event extends { pool: string; id?: string }>({ id }: Terms, event: Event): Event {
  if (id !== undefined) event.id = id;
  return event;
}
