// Generated from lib/ by `npm run types`.
/// <reference types="node" />

import { Tracer, Meter } from '@opentelemetry/api';
import { Pool } from 'spillway';

/**
 * Makes a span for each wait and each attempt, under the submitter's span. A task's own spans go under its attempt,
 * and a task that is turned away has a span that says why. Spans hold the task's `id` and `key`. A pool has one tracer
 * at a time. Returns the undo; attempts that have begun still end their spans.
 */
declare function traceTasks(pool: Pool, tracer?: Tracer): () => void;

/**
 * Exports the pool's gauges, counters, and wait and run histograms, by pool and kind. Pools that share a meter need
 * different names. The default meter comes from the global provider, so set that first. Returns the undo; until then
 * the meter holds the pool.
 */
declare function registerMetrics(pool: Pool, meter?: Meter): () => void;

export { registerMetrics, traceTasks };
