// A few slots, short tasks and many callers: how little time a slot stands empty between two tasks.
import { OURS } from '../../lib/contenders.mjs';
import { sumOf } from '../../lib/passes.mjs';
import { perTask, watchRedis } from '../counters.mjs';
import { fixed, loadColumns, percent } from '../format.mjs';
import { runFleet } from '../processes.mjs';
import { countStarts, meanRunning, peakOverlap } from '../spans.mjs';
import { contenders } from './contenders.mjs';
import { CALLERS, SLOTS, TASK_MS } from './load.mjs';

const WARM_UP = 700;

const columns = {
  'Busy, %': ({ busy }) => percent(busy),
  'Tasks/s': fixed('throughput'),
  'Shares, %': ({ shares }) =>
    shares.length <= 3 ? shares.map(percent).join(', ') : `${percent(shares[0])}–${percent(shares.at(-1))}`,
  Peak: fixed('peak'),
  ...loadColumns,
};

function figuresOf({ reports, window }) {
  const counts = reports.map((own) => countStarts(own, window));
  const tasks = sumOf(counts);
  return {
    ...perTask(window, tasks),
    busy: meanRunning(reports.flat(), window) / SLOTS,
    shares: counts.map((count) => count / tasks).sort((a, b) => a - b),
    peak: peakOverlap(reports.flat(), window.to),
  };
}

const goals = ({ [OURS]: ours, ...peers }) => [
  ['at least 92% busy', ours.busy >= 0.92],
  ...Object.entries(peers).map(([name, { busy }]) => [`busier than ${name}`, ours.busy > busy]),
  ['no process under 25% of the work', ours.shares[0] >= 0.25],
  [`never more than ${SLOTS} tasks`, ours.peak <= SLOTS],
];

const workload = (processes) => ({
  rows: Object.keys(contenders).map((name) => ({ name })),
  duration: 3000,
  columns,
  describe: ({ roundTrip }) =>
    `${processes} processes, ${roundTrip}. ${SLOTS} slots, ${CALLERS} callers in each process, ${TASK_MS} ms tasks.`,
  async measure({ name }, { redis, url, duration }) {
    const fleet = { file: new URL('member.mjs', import.meta.url), processes, settings: { name, url } };
    const { sends } = contenders[name];
    return figuresOf(await runFleet(fleet, () => watchRedis(redis, { sends, warmUp: WARM_UP, duration })));
  },
  isSound: ({ peak }) => peak <= SLOTS,
});

export const slots = {
  near: { ...workload(3), goals },
  far: { ...workload(3), addedRoundTrip: 2 },
  wide: workload(20),
};
