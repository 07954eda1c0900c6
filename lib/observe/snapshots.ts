import { type Blocker, BLOCKERS } from '../blockers.js';
import { askLimits, askMetrics, askStats } from '../core/bridge/questions.js';
import type { Core } from '../core/core.js';
import type { SharedHandle } from '../core/ports.js';
import type { Metrics } from '../internal.js';
import { quotaOfWord } from '../options/shared.js';
import type { Circuit } from '../protocol.js';
import { CIRCUITS } from './names.js';
import type { PoolStats } from './types.js';

export function takeStats(core: Core, maxQueue: number): PoolStats {
  const gauges = takeGauges(core, maxQueue);
  const { oldestWait, whole, kinds } = askStats(core.id);
  // Unlike an assignment, `fromEntries` keeps a kind named `__proto__`.
  const byName = Object.fromEntries(kinds.map(([id, figures]) => [core.kinds.name(id), figures]));
  return { ...gauges, oldestWait, ...whole, kinds: byName };
}

export function takeMetrics(core: Core, maxQueue: number): Metrics {
  const gauges = takeGauges(core, maxQueue);
  const report = askMetrics(core.id);
  return { ...gauges, ...report, kinds: report.kinds.map((each) => ({ ...each, kind: core.kinds.name(each.kind) })) };
}

function takeGauges(core: Core, maxQueue: number) {
  const { running, queued } = core.bridge.status();
  const { awaitingPermit, quotas, tolls, cooldownLeft, coolingKeys, breaker, shared } = askLimits(core.id);
  const blockedBy = {} as PoolStats['blockedBy'];
  for (const blocker of BLOCKERS) blockedBy[blocker] = { waitedMs: 0, turnedAway: 0 };
  for (const [code, waitedMs, turnedAway] of tolls) blockedBy[BLOCKERS[code] as Blocker] = { waitedMs, turnedAway };
  return {
    name: core.name,
    concurrency: core.bridge.concurrency,
    maxQueue,
    running,
    queued,
    awaitingPermit,
    quotas: Object.fromEntries(quotas.map(([number, use]) => [core.quotas.nameOf(number), use])),
    blockedBy,
    cooldown: { remainingMs: cooldownLeft, keys: coolingKeys },
    breaker: breaker && { state: CIRCUITS[breaker.circuit as Circuit], openKeys: breaker.openKeys },
    shared: shared && {
      name: (core.shared as SharedHandle).name,
      ...shared,
      quotas: Object.fromEntries(shared.quotas.map(([word, use]) => [quotaOfWord(word), use])),
    },
  };
}
