// Generated from lib/ by `npm run types`.
/// <reference types="node" />

import { Pool } from 'spillway';

/** A `Registry` of `prom-client` or `@prometheus-io/client`. */
interface PrometheusRegistry {
  getSingleMetric(name: string): unknown;
  registerMetric(metric: never): void;
  removeSingleMetric(name: string): void;
}

/**
 * Exports the pool's gauges, counters, and wait and run histograms. Pools that share a registry need different names.
 * The default is the global registry of prom-client or @prometheus-io/client, or of both if both are installed.
 * Returns the undo; until then the registry holds the pool.
 */
declare function registerMetrics(pool: Pool, registry?: PrometheusRegistry): () => void;

export { registerMetrics };
export type { PrometheusRegistry };
