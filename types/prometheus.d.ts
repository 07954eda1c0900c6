// Generated from lib/ by `npm run types`.
/// <reference types="node" />

import { Registry, RegistryContentType } from 'prom-client';
import { Pool } from 'spillway';

/**
 * Exports the pool's gauges, counters, and wait and run histograms, by pool and kind. Pools that share a registry
 * (by default prom-client's global one) need different names. Returns the undo; until then the registry holds the pool.
 */
declare function registerMetrics(pool: Pool, registry?: Registry<RegistryContentType>): () => void;

export { registerMetrics };
