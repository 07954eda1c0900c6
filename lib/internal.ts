// How the other entries reach inside a Pool. It loads nothing of the core, so each of them stays one file.
import type { KindStats } from './observe/types.js';

export const CALL: unique symbol = Symbol.for('spillway.call');
export const METRICS: unique symbol = Symbol.for('spillway.metrics');
export const WITHIN: unique symbol = Symbol.for('spillway.within');

/** A permit of a reentrant pool can be the parent of the calls that `work` makes. */
export interface Lender {
  [WITHIN]?: (work: () => void) => void;
}

export type Callee = (...args: unknown[]) => unknown;

/** The calls of `spillway/p-limit` made between one `clearQueue` and the next. */
export interface Generation {
  cleared: boolean;
  /** What its waiters are then rejected with. Without one they get no answer. */
  reason: unknown;
}

export interface Buckets {
  /** One for each bound and one for the rest, not accumulated. */
  counts: number[];
  sum: number;
}

/** Cumulative, and cheaper than `stats()`. Durations are in milliseconds. */
export interface Metrics {
  name: string;
  concurrency: number;
  maxQueue: number;
  running: number;
  queued: number;
  oldestWait: number;
  /** The buckets' upper bounds, without Infinity. */
  bounds: number[];
  kinds: { kind: string; totals: KindStats['totals']; wait: Buckets; run: Buckets }[];
}
