// The public types of `recommend` and `tune`.

/** What was measured at one limit. */
export interface TuneStep {
  concurrency: number;
  /** Fulfilled tasks per second. */
  throughput: number;
  /** The share of tasks that failed or timed out, from 0 to 1. */
  errorRatio: number;
  /** Of the time from a task's start to its end, in milliseconds. */
  p95: number;
}

export interface Advice {
  concurrency: number;
  maxQueue: number;
  /** One sentence, with the figures behind the choice. It says so if no step was healthy, or no knee was found. */
  reason: string;
}

export interface AdviceOptions {
  /** The longest useful wait. `maxQueue` is the chosen step's throughput times this. Default 1 000. */
  maxWait?: number | undefined;
  /** A step with a greater share of errors is ruled out. From 0 to 1. Default 0.01. */
  maxErrorRatio?: number | undefined;
}

export interface TuneOptions extends AdviceOptions {
  /**
   * Tried from the lowest, until one hurts the downstream. Default 1, 2, 4 … 256, stopping once past the knee, and then up
   * to four more between the steps around the knee.
   */
  limits?: readonly number[] | undefined;
  /** For how long each step starts tasks. The first fifth is a warm-up. Default 5 000. */
  duration?: number | undefined;
  /** Longest time for one task, after which it counts as an error. Default 30 000. */
  timeout?: number | undefined;
  /** Aborts the running tasks, and rejects with `signal.reason`. */
  signal?: AbortSignal | undefined;
  /** Called after each step. */
  onStep?: ((step: TuneStep) => void) | undefined;
}
