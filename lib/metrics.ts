import type { Pool } from 'spillway';
import { type Metrics, METRICS } from './internal.js';
import { wrongType } from './options/check.js';

export function readMetrics(pool: Pool): Metrics {
  const read = (pool as { [METRICS]?: () => Metrics } | undefined)?.[METRICS];
  if (read === undefined) throw wrongType('pool', 'a Pool', pool);
  return read.call(pool);
}
