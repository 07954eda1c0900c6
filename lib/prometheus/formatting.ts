// A client writes all of a family's lines in one loop, which for a large one blocks for a second. Text written here
// would lack the registry's default labels, so the registry's own method is wrapped, and given a part at a time.
import type { PrometheusRegistry } from './clients.js';
import { Collector } from './collector.js';

type Format = (this: unknown, metric: unknown) => Promise<string>;

const HELP_AND_TYPE = /^# HELP [^\n]*\n# TYPE [^\n]*\n/;

const wrapped = new WeakSet<PrometheusRegistry>();

/** For good, since another wrapper may come on top. Other metrics pass straight through. */
export function formatInParts(registry: PrometheusRegistry & { getMetricsAsString?: Format }): void {
  const format = registry.getMetricsAsString;
  if (format === undefined || wrapped.has(registry)) return;
  wrapped.add(registry);
  const value: Format = async function (metric) {
    if (!(metric instanceof Collector)) return format.call(this, metric);
    let whole = '';
    await metric.inParts(async (part) => {
      const text = await format.call(this, { get: () => part });
      whole += whole === '' ? text : `\n${text.replace(HELP_AND_TYPE, '')}`;
    });
    return whole;
  };
  Reflect.defineProperty(registry, 'getMetricsAsString', { value, writable: true, configurable: true });
}
