// What is asked of the core off the path of a task. src/binding/questions.rs reads the numbers in the same order.
import type { Advice, InspectionReport, LimitsReport, MetricsReport, StatsReport } from '../../../binding.js';
import { Topic } from '../../../binding.js';
import type { TuneStep } from '../../tune/types.js';
import { connection } from './native.js';

const ask = <Answer>(topic: Topic, numbers: number[]): Answer =>
  JSON.parse(connection.ask([topic, ...numbers])) as Answer;

export const askStats = (pool: number): StatsReport => ask(Topic.Stats, [pool]);
export const askMetrics = (pool: number): MetricsReport => ask(Topic.Metrics, [pool]);
export const askLimits = (pool: number): LimitsReport => ask(Topic.Limits, [pool]);

/** Reports the oldest waiters, and what blocks each of the `started` tasks. */
export const askTasks = (pool: number, mostWaiters: number, started: number[]): InspectionReport =>
  ask(Topic.Inspect, [pool, mostWaiters, ...started]);

const numbersOf = (steps: TuneStep[]): number[] =>
  steps.flatMap(({ concurrency, throughput, errorRatio, p95 }) => [concurrency, throughput, errorRatio, p95]);

/** Judges measurements against the error ratio that is allowed. */
export class Adviser {
  readonly #maxErrorRatio: number;

  constructor(maxErrorRatio: number) {
    this.#maxErrorRatio = maxErrorRatio;
  }

  /** There must be a step. */
  recommend(steps: TuneStep[], maxWait: number): Advice {
    return ask(Topic.Recommend, [this.#maxErrorRatio, maxWait, ...numbersOf(steps)]);
  }

  shouldCutStep(ended: number, failed: number): boolean {
    return ask(Topic.ShouldCutStep, [this.#maxErrorRatio, ended, failed]);
  }

  /** The counts are those of the last step. */
  isHarmful(steps: TuneStep[], ended: number, failed: number): boolean {
    return ask(Topic.IsHarmful, [this.#maxErrorRatio, ended, failed, ...numbersOf(steps)]);
  }

  isPastKnee(steps: TuneStep[]): boolean {
    return ask(Topic.IsPastKnee, [this.#maxErrorRatio, ...numbersOf(steps)]);
  }

  /** The limit to measure next, if any is worth it. */
  refinement(steps: TuneStep[]): number | undefined {
    return ask<number[]>(Topic.Refinement, [this.#maxErrorRatio, ...numbersOf(steps)])[0];
  }
}
