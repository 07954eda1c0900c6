// Each metric in the form that a Prometheus client takes.
import type { Metrics } from '../internal.js';
import { HISTOGRAMS, SERIES, toSeconds } from '../series.js';

export interface Sample {
  metricName?: string;
  labels: Record<string, string | number>;
  value: number;
}

export interface Family {
  name: string;
  help: string;
  type: 'gauge' | 'counter' | 'histogram';
  /** How a client joins the workers of a cluster. */
  aggregator: 'sum' | 'max' | 'min';
  read: (metrics: Metrics) => Sample[];
}

const AGGREGATORS = { level: 'sum', total: 'sum', processLevel: 'sum', highest: 'max', lowest: 'min' } as const;

/**
 * A cluster's workers send their samples as JSON, where Infinity would be null and add up as 0. As text it stays
 * beyond any number through a client's `+` and `Math.max`, and is written as +Inf.
 */
function sampleOf(labels: Sample['labels'], value: number): Sample {
  const sample = { labels, value };
  if (value !== Infinity) return sample;
  return Object.defineProperty(sample, 'toJSON', { value: () => ({ ...sample, value: 'Infinity' }) });
}

function histogram(which: keyof typeof HISTOGRAMS): Family {
  const { prometheus: name, help } = HISTOGRAMS[which];
  const bucketName = `${name}_bucket`;
  const read = ({ name: pool, bounds, kinds }: Metrics): Sample[] =>
    kinds.flatMap(({ kind, [which]: { counts, sum } }) => {
      let count = 0;
      const buckets = counts.map((inBucket, index) => {
        const bound = bounds[index];
        const le = bound === undefined ? '+Inf' : toSeconds(bound);
        count += inBucket;
        return { metricName: bucketName, labels: { pool, kind, le }, value: count };
      });
      return [
        ...buckets,
        { metricName: `${name}_sum`, labels: { pool, kind }, value: toSeconds(sum) },
        { metricName: `${name}_count`, labels: { pool, kind }, value: count },
      ];
    });
  return { name, help, type: 'histogram', aggregator: 'sum', read };
}

export const FAMILIES: readonly Family[] = [
  ...SERIES.map(({ nature, prometheus: name, help, read }): Family => ({
    name,
    help,
    type: nature === 'total' ? 'counter' : 'gauge',
    aggregator: AGGREGATORS[nature],
    read: (metrics) => read(metrics).map(({ value, ...labels }) => sampleOf({ pool: metrics.name, ...labels }, value)),
  })),
  histogram('wait'),
  histogram('run'),
];
