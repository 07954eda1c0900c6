// A pool's metrics in a Prometheus registry. They are read from the pool at each scrape, so a task costs nothing more.
import type { Pool } from 'spillway';
import { readMetrics } from './metrics.js';
import { wrongType } from './options/check.js';
import { globalRegistries, type PrometheusRegistry } from './prometheus/clients.js';
import { Collector } from './prometheus/collector.js';
import { FAMILIES } from './prometheus/families.js';
import { formatInParts } from './prometheus/formatting.js';
import { type Registration, Roster } from './prometheus/roster.js';
import { checkNameIsFree } from './series.js';

export type { PrometheusRegistry };

interface Place {
  registry: PrometheusRegistry;
  roster: Roster;
}

/** The registry itself is the record of what it exports, so `registry.clear()` forgets the pools too. */
function placeIn(registry: PrometheusRegistry): Place {
  if (typeof (registry as Partial<PrometheusRegistry> | null)?.getSingleMetric !== 'function') {
    throw wrongType('registry', 'a prom-client Registry', registry);
  }
  let roster: Roster | undefined;
  for (const { name } of FAMILIES) {
    const metric = registry.getSingleMetric(name);
    if (metric instanceof Collector) roster = metric.roster;
    else if (metric) throw new Error(`Expected \`registry\` to leave the name ${name} free, got a metric of that name`);
  }
  return { registry, roster: roster ?? new Roster() };
}

function familiesAt({ registry, roster }: Place): string[] {
  return FAMILIES.map(({ name }) => name).filter((name) => {
    const metric = registry.getSingleMetric(name);
    return metric instanceof Collector && metric.roster === roster;
  });
}

function add({ registry, roster }: Place, name: string, registration: Registration): void {
  for (const family of FAMILIES) {
    if (!registry.getSingleMetric(family.name)) registry.registerMetric(new Collector(family, roster) as never);
  }
  formatInParts(registry);
  roster.byName.set(name, registration);
}

function remove(place: Place, name: string, registration: Registration): void {
  const { byName } = place.roster;
  if (byName.get(name) !== registration) return;
  byName.delete(name);
  if (byName.size === 0) for (const family of familiesAt(place)) place.registry.removeSingleMetric(family);
}

/**
 * Exports the pool's gauges, counters, and wait and run histograms. Pools that share a registry need different names.
 * The default is the global registry of prom-client or @prometheus-io/client, or of both if both are installed.
 * Returns the undo; until then the registry holds the pool.
 */
export function registerMetrics(pool: Pool, registry?: PrometheusRegistry): () => void {
  const { name } = readMetrics(pool);
  const places = (registry === undefined ? globalRegistries() : [registry]).map(placeIn);
  // An app clears the one global registry that it knows of. What that leaves in the other must not hold the name.
  const taken = { has: () => places.some(({ roster }) => roster.byName.get(name)?.isWhole()) };
  checkNameIsFree(name, taken, 'registry');

  const registration = { pool, isWhole: () => places.every((place) => familiesAt(place).length > 0) };
  for (const place of places) add(place, name, registration);
  return () => {
    for (const place of places) remove(place, name, registration);
  };
}
