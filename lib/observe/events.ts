import type { EventEmitter } from 'node:events';
import { now } from '../clock.js';
import type { Driver } from '../core/driver.js';
import type { Observer } from '../core/ports.js';
import type { Run } from '../core/run.js';
import type { Terms } from '../options/terms.js';
import type { Circuit, Outcome } from '../protocol.js';
import { emitSafely } from '../warnings.js';
import type { PoolEvents, TaskRecord } from './types.js';

type Key = TaskRecord['key'];
type Load = Pick<TaskRecord, 'concurrency' | 'running'>;

/** By `Outcome`. */
const OUTCOMES = ['fulfilled', 'failed', 'timedOut', 'refused', 'evicted', 'expired', 'cancelled'] as const;
/** By `Circuit`. */
const CIRCUITS = ['closed', 'open', 'half-open'] as const;

/** Builds and emits a pool's events. Nothing is built unless someone listens. */
export class Events implements Observer {
  /** Set as soon as there is one. */
  driver!: Driver;
  readonly #emitter: EventEmitter<PoolEvents>;
  #announcedConcurrency: number;

  constructor(emitter: EventEmitter<PoolEvents>, concurrency: number) {
    this.#emitter = emitter;
    this.#announcedConcurrency = concurrency;
  }

  get wantsRecords(): boolean {
    // Most pools have no listener of any event, and that is much cheaper to ask.
    return (
      (this.#emitter as { _eventsCount?: number })._eventsCount !== 0 && this.#emitter.listenerCount('settled') > 0
    );
  }

  recordRun(run: Run, terms: Terms, outcome: Outcome, error: unknown): () => void {
    const record = this.#record(terms, run.key, outcome, error, run.submittedAt, run);
    record.attempts = run.attempts;
    if (run.attempts > 0) {
      record.startedAt = Math.min(record.endedAt, record.submittedAt + Math.max(0, run.startedAt - run.submittedAt));
    }
    return () => this.#emit('settled', record);
  }

  turnedAway(terms: Terms, key: Key, outcome: Outcome, error: unknown, submittedAt = Infinity): void {
    if (this.wantsRecords)
      this.#emit('settled', this.#record(terms, key, outcome, error, submittedAt, this.driver.status()));
  }

  /** It asks for the limit, since user code may have set another after a decision was made. */
  concurrency(reason: string): void {
    const [from, to] = [this.#announcedConcurrency, this.driver.settings().concurrency];
    this.#announcedConcurrency = to;
    if (from !== to) this.#emit('concurrency', { pool: this.driver.name, from, to, reason });
  }

  retry(terms: Terms, attempt: number, delay: number, error: unknown): void {
    if (this.#emitter.listenerCount('retry') === 0) return;
    const { name, kinds } = this.driver;
    this.#emit('retry', { pool: name, kind: kinds.label(terms.kind), attempt, delay, error });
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
    return {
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
    };
  }
}
