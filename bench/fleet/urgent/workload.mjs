// Urgent work in the first process and bulk work in the others: whether a priority holds across processes.
import { OURS } from '../../lib/contenders.mjs';
import { perTask, watchRedis } from '../counters.mjs';
import { fixed, loadColumns, percent } from '../format.mjs';
import { runFleet } from '../processes.mjs';
import { countStarts, meanRunning, peakOverlap } from '../spans.mjs';
import { BULK_PROCESSES, CALLERS, SLOTS, TASK_MS } from './load.mjs';

const WARM_UP = 700;

export const urgent = {
  rows: [OURS, 'bottleneck'].map((name) => ({ name })),
  duration: 3000,
  columns: {
    'Urgent, % of the slots': ({ urgent }) => percent(urgent),
    'Bulk, %': ({ bulk }) => percent(bulk),
    Peak: fixed('peak'),
    ...loadColumns,
  },
  describe: ({ roundTrip }) =>
    `1 urgent process and ${BULK_PROCESSES} of bulk work, ${roundTrip}. ${SLOTS} slots, ` +
    `${CALLERS} callers in each process, ${TASK_MS} ms tasks.`,
  async measure({ name }, { redis, url, duration }) {
    const file = new URL('member.mjs', import.meta.url);
    const fleet = { file, processes: 1 + BULK_PROCESSES, settings: { name, url } };
    const { reports, window } = await runFleet(fleet, () => watchRedis(redis, { warmUp: WARM_UP, duration }));
    return {
      ...perTask(window, countStarts(reports.flat(), window)),
      urgent: meanRunning(reports[0], window) / SLOTS,
      bulk: meanRunning(reports.slice(1).flat(), window) / SLOTS,
      peak: peakOverlap(reports.flat(), window.to),
    };
  },
  goals: ({ [OURS]: ours }) => [
    ['the urgent process gets 90% of the slots that it asks for', ours.urgent >= 0.9],
    [`never more than ${SLOTS} tasks`, ours.peak <= SLOTS],
  ],
  isSound: ({ peak }) => peak <= SLOTS,
};
