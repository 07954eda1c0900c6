// Generated from lib/ by `npm run types`.
/// <reference types="node" />

import { Meter } from '@opentelemetry/api';
import { Pool } from 'spillway';

/**
 * Exports the pool's gauges, counters, and wait and run histograms, by pool and kind. Pools that share a meter need
 * different names. The default meter comes from the global provider, so set that first. Returns the undo; until then
 * the meter holds the pool.
 */
declare function registerMetrics(pool: Pool, meter?: Meter): () => void;

export { registerMetrics };
