// Measures one limit. Counting the tasks that end in a fixed window would misjudge slow ones, and see nothing of those
// that outlast it. So each slot has a caller, timed over its own whole tasks, and the callers' rates are added up.
import { addAbortListener } from 'node:events';
import type { Adviser } from '../core/bridge/questions.js';
import { now } from '../clock.js';
import type { Latency } from '../observe/types.js';
import { Pool } from '../pool.js';
import type { Task } from '../types.js';
import type { TuneStep } from './types.js';

const WARM_UP_SHARE = 0.2;
/** In milliseconds, for tasks that end before the clock has moved. */
const SHORTEST_TIME = 0.001;

interface Plan {
  readonly task: Task<unknown>;
  readonly concurrency: number;
  readonly duration: number;
  readonly timeout: number;
  readonly signal: AbortSignal | undefined;
  readonly adviser: Adviser;
}

/** The warm-up, or what follows it. */
class Phase {
  ended = 0;
  failed = 0;
  readonly #callers = new Map<number, { fulfilled: number; time: number }>();

  constructor(readonly kind: string) {}

  record(caller: number, fulfilled: boolean, time: number): void {
    const share = this.#callers.get(caller) ?? { fulfilled: 0, time: 0 };
    this.#callers.set(caller, share);
    this.ended++;
    share.time += time;
    if (fulfilled) share.fulfilled++;
    else this.failed++;
  }

  has(caller: number): boolean {
    return this.#callers.has(caller);
  }

  throughput(): number {
    let sum = 0;
    for (const { fulfilled, time } of this.#callers.values()) sum += (fulfilled * 1000) / Math.max(time, SHORTEST_TIME);
    return sum;
  }
}

export class Trial {
  readonly #plan: Plan;
  readonly #pool: Pool;
  readonly #warmUp = new Phase('warm-up');
  readonly #measured = new Phase('measured');
  readonly #warmAt: number;
  readonly #endAt: number;
  /** The phase whose errors cut the trial short. */
  #failing: Phase | undefined;

  constructor(plan: Plan) {
    const { concurrency, duration, timeout } = plan;
    this.#plan = plan;
    // A task that ignores its timeout still loads the downstream, so it keeps its slot for the rest of the step.
    this.#pool = new Pool({ name: 'tune', concurrency, maxQueue: concurrency, timeout, abortGrace: duration });
    const start = now();
    this.#warmAt = start + duration * WARM_UP_SHARE;
    this.#endAt = start + duration;
  }

  async run(): Promise<{ step: TuneStep; ended: number; failed: number }> {
    const { concurrency } = this.#plan;
    const callers = Array.from({ length: concurrency }, (_, caller) => this.#keepCalling(caller));
    // A pool remembers about a minute, and the last caller may take longer than that to follow the first.
    await Promise.race(callers);
    const early = this.#latency();
    await Promise.all(callers);
    await this.#close();
    const late = this.#latency();

    const phase = this.#failing ?? this.#measured;
    const { ended, failed } = phase;
    const { p95 } = early.count > late.count ? early : late;
    return { step: { concurrency, throughput: phase.throughput(), errorRatio: failed / ended, p95 }, ended, failed };
  }

  async #keepCalling(caller: number): Promise<void> {
    const { task, signal, adviser } = this.#plan;
    let time = now();
    while (this.#failing === undefined && (time < this.#endAt || !this.#measured.has(caller))) {
      const startedAt = time;
      let phase = startedAt < this.#warmAt ? this.#warmUp : this.#measured;
      let fulfilled = true;
      try {
        await this.#pool.run(task, { kind: phase.kind, signal });
      } catch {
        if (signal?.aborted) throw signal.reason;
        fulfilled = false;
      }
      time = now();
      // A task that took the whole step to fail is no slow start, and is not waited for twice.
      if (!fulfilled && time >= this.#endAt) phase = this.#failing ?? this.#measured;
      phase.record(caller, fulfilled, time - startedAt);
      if (!fulfilled && adviser.shouldCutStep(phase.ended, phase.failed)) this.#failing ??= phase;
    }
  }

  #latency(): Pick<Latency, 'count' | 'p95'> {
    const { kinds, recent } = this.#pool.stats();
    const latency = kinds[(this.#failing ?? this.#measured).kind]?.recent.run;
    return latency ?? { count: 0, p95: recent.run.p95 };
  }

  /** Waits for tasks that ignored their timeout, unless the signal aborts first. */
  async #close(): Promise<void> {
    const { signal } = this.#plan;
    if (signal?.aborted) throw signal.reason;
    let listener: Disposable | undefined;
    await new Promise<void>((resolve, reject) => {
      listener = signal && addAbortListener(signal, () => reject(signal.reason));
      this.#pool.close().then(resolve, reject);
    }).finally(() => listener?.[Symbol.dispose]());
  }
}
