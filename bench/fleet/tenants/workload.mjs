// A small limit for each of many tenants, over the whole fleet.
import { OURS } from '../../lib/contenders.mjs';
import { perTask, watchRedis } from '../counters.mjs';
import { fixed, loadColumns, percent } from '../format.mjs';
import { runFleet } from '../processes.mjs';
import { countStarts, meanRunning, peakOverlap } from '../spans.mjs';
import { contenders } from './contenders.mjs';
import { idealRunning } from './ideal.mjs';
import { loads, PROCESSES, SLOTS_EACH, tenantNames, TENANTS } from './load.mjs';

// Long enough for the first wave of submissions to pass.
const WARM_UP = 3000;

function peakOfAnyTenant(spans, until) {
  const byTenant = new Map(tenantNames.map((tenant) => [tenant, []]));
  for (const span of spans) byTenant.get(span.tenant).push(span);
  return Math.max(...[...byTenant.values()].map((own) => peakOverlap(own, until)));
}

const goals = ({ [OURS]: ours, ...peers }) => [
  ['at least 90% of the possible slot time', ours.busy >= 0.9],
  ...Object.entries(peers).map(([name, { roundTrips }]) => [
    `at most a fifth of the round trips of ${name}`,
    ours.roundTrips <= roundTrips / 5,
  ]),
  [`never more than ${SLOTS_EACH} tasks for a tenant`, ours.peak <= SLOTS_EACH],
];

/** `possible(duration)` is how many tasks could run on average. */
const workload = (load, callers, possible) => ({
  rows: Object.keys(contenders).map((name) => ({ name })),
  duration: 4000,
  columns: {
    'Of possible, %': ({ busy }) => percent(busy),
    'Tasks/s': fixed('throughput'),
    // A starved process ends its tasks late, which counts as slot time. This shows how much.
    'Mean task, ms': fixed('taskMs'),
    'Peak for a tenant': fixed('peak'),
    ...loadColumns,
  },
  describe: ({ roundTrip, duration }) =>
    `${PROCESSES} processes, ${roundTrip}. ${TENANTS} tenants, ${SLOTS_EACH} slots for each. ${callers} ` +
    `An ideal limit keeps ${possible(duration).toFixed(0)} slots busy.`,
  async measure({ name }, { redis, url, duration }) {
    const fleet = { file: new URL('member.mjs', import.meta.url), processes: PROCESSES, settings: { name, url, load } };
    const { reports, window } = await runFleet(fleet, () => watchRedis(redis, { warmUp: WARM_UP, duration }));
    const spans = reports.flat();
    const costs = perTask(window, countStarts(spans, window));
    const running = meanRunning(spans, window);
    return {
      ...costs,
      busy: running / possible(duration),
      taskMs: (running * 1000) / costs.throughput,
      peak: peakOfAnyTenant(spans, window.to),
    };
  },
  goals,
  isSound: ({ peak }) => peak <= SLOTS_EACH,
});

const { full, skewed } = loads;

export const tenants = {
  tenants: workload(
    'full',
    `Each process has ${SLOTS_EACH} callers for each tenant. Tasks take ${full.taskMs} ms ± 50%.`,
    () => TENANTS * SLOTS_EACH,
  ),
  'tenants-short': workload(
    'skewed',
    `${skewed.callers} callers in each process, ${skewed.taskMs} ms tasks. ` +
      `One task in ${skewed.hot.odds} is for one of ${skewed.hot.tenants} hot tenants, and the rest are for any.`,
    (duration) => idealRunning(skewed, { from: WARM_UP, to: WARM_UP + duration }),
  ),
};
