// A pool's metrics in a prom-client registry. They are read from the pool at each scrape, so a task costs nothing more.
import { type Metric, register, type Registry, type RegistryContentType } from 'prom-client';
import type { Pool } from 'spillway';
import type { Metrics } from './internal.js';
import { readMetrics } from './metrics.js';
import { wrongType } from './options/check.js';
import { checkNameIsFree, HISTOGRAMS, SERIES, toSeconds } from './series.js';

type AnyRegistry = Registry<RegistryContentType>;
type PoolsByName = Map<string, Pool>;

interface Sample {
  metricName?: string;
  labels: Record<string, string | number>;
  value: number;
}

interface Family {
  name: string;
  help: string;
  type: 'gauge' | 'counter' | 'histogram';
  /** How prom-client's AggregatorRegistry joins the workers of a cluster. */
  aggregator: 'sum' | 'max';
  read: (metrics: Metrics) => Sample[];
}

function histogram(which: keyof typeof HISTOGRAMS): Family {
  const { prometheus: name, help } = HISTOGRAMS[which];
  const read = ({ name: pool, bounds, kinds }: Metrics): Sample[] =>
    kinds.flatMap(({ kind, [which]: { counts, sum } }) => {
      let count = 0;
      const buckets = counts.map((inBucket, index) => {
        const bound = bounds[index];
        const le = bound === undefined ? '+Inf' : toSeconds(bound);
        count += inBucket;
        return { metricName: `${name}_bucket`, labels: { pool, kind, le }, value: count };
      });
      return [
        ...buckets,
        { metricName: `${name}_sum`, labels: { pool, kind }, value: toSeconds(sum) },
        { metricName: `${name}_count`, labels: { pool, kind }, value: count },
      ];
    });
  return { name, help, type: 'histogram', aggregator: 'sum', read };
}

const FAMILIES: readonly Family[] = [
  ...SERIES.map(({ nature, prometheus: name, help, read }): Family => ({
    name,
    help,
    type: nature === 'total' ? 'counter' : 'gauge',
    aggregator: nature === 'age' ? 'max' : 'sum',
    read: (metrics) =>
      read(metrics).map(({ value, ...labels }) => ({ labels: { pool: metrics.name, ...labels }, value })),
  })),
  histogram('wait'),
  histogram('run'),
];

/** Stands in for prom-client's own metrics, whose Histogram can only be filled one observation at a time. */
class Collector {
  /** An OpenMetrics registry takes `_total` off a counter's name by writing here. */
  name: string;
  readonly help: string;
  readonly type: Family['type'];
  readonly aggregator: Family['aggregator'];

  constructor(
    private readonly family: Family,
    readonly pools: PoolsByName,
  ) {
    this.name = family.name;
    this.help = family.help;
    this.type = family.type;
    this.aggregator = family.aggregator;
  }

  get(): Promise<Omit<Family, 'read'> & { values: Sample[] }> {
    const { name, help, type, aggregator } = this;
    const values = [...this.pools.values()].flatMap((pool) => this.family.read(readMetrics(pool)));
    return Promise.resolve({ name, help, type, aggregator, values });
  }

  reset(): void {
    // `registry.resetMetrics()` calls this, but the numbers belong to the pools.
  }
}

/** The registry itself is the record of what it exports, so `registry.clear()` forgets the pools too. */
function poolsIn(registry: AnyRegistry): PoolsByName {
  let pools: PoolsByName | undefined;
  for (const { name } of FAMILIES) {
    const metric: unknown = registry.getSingleMetric(name);
    if (metric instanceof Collector) pools = metric.pools;
    else if (metric) throw new Error(`Expected \`registry\` to leave the name ${name} free, got a metric of that name`);
  }
  return pools ?? new Map<string, Pool>();
}

function addCollectors(registry: AnyRegistry, pools: PoolsByName): void {
  for (const family of FAMILIES) {
    if (!registry.getSingleMetric(family.name))
      registry.registerMetric(new Collector(family, pools) as unknown as Metric);
  }
}

function removeCollectors(registry: AnyRegistry, pools: PoolsByName): void {
  for (const { name } of FAMILIES) {
    const metric: unknown = registry.getSingleMetric(name);
    if (metric instanceof Collector && metric.pools === pools) registry.removeSingleMetric(name);
  }
}

/**
 * Exports the pool's gauges, counters, and wait and run histograms, by pool and kind. Pools that share a registry
 * (by default prom-client's global one) need different names. Returns the undo; until then the registry holds the pool.
 */
export function registerMetrics(pool: Pool, registry: Registry<RegistryContentType> = register): () => void {
  const { name } = readMetrics(pool);
  if (typeof (registry as Partial<AnyRegistry> | null)?.getSingleMetric !== 'function') {
    throw wrongType('registry', 'a prom-client Registry', registry);
  }
  const pools = poolsIn(registry);
  checkNameIsFree(name, pools, 'registry');
  addCollectors(registry, pools);
  pools.set(name, pool);

  let registered = true;
  return () => {
    if (!registered) return;
    registered = false;
    pools.delete(name);
    if (pools.size === 0) removeCollectors(registry, pools);
  };
}
