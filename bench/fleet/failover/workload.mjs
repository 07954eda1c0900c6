// The primary is killed under load. Each row has servers of its own.
import { setTimeout as sleep } from 'node:timers/promises';
import { startCluster } from '../../../__test__/support/cluster.mjs';
import { startSentinel } from '../../../__test__/support/sentinel.mjs';
import { OURS } from '../../lib/contenders.mjs';
import { sumOf } from '../../lib/passes.mjs';
import { sharedNow } from '../../lib/timing.mjs';
import { fixed } from '../format.mjs';
import { runFleet } from '../processes.mjs';
import { peakOverlap, timeAbove } from '../spans.mjs';
import { CALLERS, LEASE, NAME, PROCESSES, SLOTS, TASK_MS } from './load.mjs';

const DETECTION_MS = 1000;

/** Half of `duration` comes before the kill, and half after the servers agree on a new primary. */
async function killMidway(servers, duration) {
  await sleep(duration / 2);
  const killedAt = sharedNow();
  await servers.failOver(NAME);
  const promotedAt = sharedNow();
  await sleep(duration / 2);
  return { killedAt, promotedAt, to: sharedNow() };
}

function longestPause(spans, { killedAt, to }) {
  const starts = spans.map(({ start }) => start).sort((a, b) => a - b);
  return starts.reduce((longest, start, index) => {
    const next = starts[index + 1] ?? Infinity;
    return start <= to && next >= killedAt ? Math.max(longest, next - start) : longest;
  }, 0);
}

function figuresOf({ reports, window }) {
  const spans = reports.flatMap((report) => report.spans);
  const total = (count) => sumOf(reports.map(({ counts }) => counts[count]));
  return {
    promotion: window.promotedAt - window.killedAt,
    outage: Math.max(...reports.map(({ outages }) => sumOf(outages.map(({ start, end }) => end - start)))),
    pause: longestPause(spans, window),
    peakBefore: peakOverlap(spans, window.killedAt),
    peak: peakOverlap(spans),
    above: timeAbove(spans, SLOTS),
    submitted: total('submitted'),
    settled: total('fulfilled') + total('leaseLost') + total('failed'),
    leaseLost: total('leaseLost'),
    failed: total('failed'),
  };
}

const losesNothing = ({ submitted, settled, failed }) => settled === submitted && failed === 0;

const workload = (setting, startServers) => ({
  rows: [0, SLOTS / PROCESSES].map((slots) => ({ name: OURS, variant: `fallback ${slots}`, slots })),
  duration: 5000,
  columns: {
    'Promotion, ms': fixed('promotion'),
    'Unavailable, ms': fixed('outage'),
    'Longest pause, ms': fixed('pause'),
    Peak: fixed('peak'),
    'Above limit, ms': fixed('above'),
    Submitted: fixed('submitted'),
    Settled: fixed('settled'),
    LEASE_LOST: fixed('leaseLost'),
    'Other errors': fixed('failed'),
  },
  describe: () =>
    `${setting} ${PROCESSES} processes, ${SLOTS} slots, a lease of ${LEASE} ms. Each process has ${CALLERS} ` +
    `callers with ${TASK_MS} ms tasks, and one task that holds its slot throughout.`,
  async measure({ name, slots }, { duration }) {
    const servers = await startServers();
    try {
      const settings = { name, url: servers.url, sentinel: servers.sentinel, fallbackConcurrency: slots };
      const fleet = { file: new URL('member.mjs', import.meta.url), processes: PROCESSES, settings };
      return figuresOf(await runFleet(fleet, () => killMidway(servers, duration)));
    } finally {
      await servers.stop();
    }
  },
  goals: (results) => [['no task is lost', Object.values(results).every(losesNothing)]],
  isSound: (figures) => figures.peakBefore <= SLOTS && losesNothing(figures),
});

export const failover = {
  'failover-cluster': workload(`3 shards with a replica each, cluster-node-timeout ${DETECTION_MS} ms.`, async () => {
    const cluster = await startCluster({ shards: 3, replicated: true, nodeTimeout: DETECTION_MS });
    return { ...cluster, url: cluster.nodes.map(({ url }) => url) };
  }),
  'failover-sentinel': workload(`1 replica, 3 Sentinels, a quorum of 2, down-after-milliseconds ${DETECTION_MS}.`, () =>
    startSentinel({ count: 3, downAfter: DETECTION_MS }),
  ),
};
