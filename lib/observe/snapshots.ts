import { now } from '../clock.js';
import { connection } from '../core/channel.js';
import type { Driver } from '../core/driver.js';
import type { Metrics } from '../internal.js';
import type { PoolStats } from './types.js';

export function takeStats(driver: Driver, maxQueue: number): PoolStats {
  const gauges = takeGauges(driver, maxQueue);
  const { oldestWait, whole, kinds } = connection.stats(driver.channel.id);
  // Unlike an assignment, `fromEntries` keeps a kind named `__proto__`.
  const byName = Object.fromEntries(kinds.map(([id, figures]) => [driver.kinds.name(id), figures]));
  return { ...gauges, oldestWait, ...whole, kinds: byName };
}

export function takeMetrics(driver: Driver, maxQueue: number): Metrics {
  const gauges = takeGauges(driver, maxQueue);
  const report = connection.metrics(driver.channel.id);
  return { ...gauges, ...report, kinds: report.kinds.map((each) => ({ ...each, kind: driver.kinds.name(each.kind) })) };
}

function takeGauges(driver: Driver, maxQueue: number) {
  // The time may expire a waiter.
  driver.send.clock(now());
  const { concurrency, running, queued } = driver.status();
  return { name: driver.name, concurrency, maxQueue, running, queued };
}
