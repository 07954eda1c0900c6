import { type Blocker, BLOCKERS } from '../blockers.js';
import { now } from '../clock.js';
import { connection } from '../core/channel.js';
import type { Driver } from '../core/driver.js';
import type { SharedHandle } from '../core/ports.js';
import type { Metrics } from '../internal.js';
import { quotaOfWord } from '../options/shared.js';
import type { Circuit } from '../protocol.js';
import { CIRCUITS } from './names.js';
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
  const { awaitingPermit, quotas, tolls, cooldownLeft, coolingKeys, breaker, shared } = connection.limits(
    driver.channel.id,
  );
  const blockedBy = {} as PoolStats['blockedBy'];
  for (const blocker of BLOCKERS) blockedBy[blocker] = { waitedMs: 0, turnedAway: 0 };
  for (const [code, waitedMs, turnedAway] of tolls) blockedBy[BLOCKERS[code] as Blocker] = { waitedMs, turnedAway };
  return {
    name: driver.name,
    concurrency,
    maxQueue,
    running,
    queued,
    awaitingPermit,
    quotas: Object.fromEntries(quotas.map(([number, use]) => [driver.quotaNames().nameOf(number), use])),
    blockedBy,
    cooldown: { remainingMs: cooldownLeft, keys: coolingKeys },
    breaker: breaker && { state: CIRCUITS[breaker.circuit as Circuit], openKeys: breaker.openKeys },
    shared: shared && {
      name: (driver.shared as SharedHandle).name,
      ...shared,
      quotas: Object.fromEntries(shared.quotas.map(([word, use]) => [quotaOfWord(word), use])),
    },
  };
}
