// Two tenants want all of one quota: whether one gains by sending through more processes, or costlier tasks.
import { OURS } from '../../lib/contenders.mjs';
import { perTask, watchRedis } from '../counters.mjs';
import { loadColumns, percent } from '../format.mjs';
import { runFleet } from '../processes.mjs';
import { countStarts, quotaUse } from '../spans.mjs';
import { contenders } from '../tokens/contenders.mjs';
import { CALLERS, PROCESSES, QUOTA, TASK_MS, variants } from './load.mjs';

const { limit, interval } = QUOTA;
const isHalf = (share) => share >= 0.45 && share <= 0.55;

export const fair = {
  rows: variants.flatMap((variant) => Object.keys(contenders).map((name) => ({ name, ...variant }))),
  duration: 4000,
  // A shorter measurement could fall between two bursts of starts.
  leastDuration: 2 * interval,
  columns: {
    'Through 1, % of the quota': ({ small }) => percent(small),
    [`Through ${PROCESSES - 1}, %`]: ({ large }) => percent(large),
    'Fullest window, %': ({ peak }) => (peak * 100).toFixed(2),
    ...loadColumns,
  },
  describe: ({ roundTrip }) =>
    `One tenant in 1 process and one in ${PROCESSES - 1}, ${roundTrip}. ${limit} tokens in ${interval} ms, ` +
    `${CALLERS} callers in each process, ${TASK_MS} ms tasks.`,
  async measure(row, { redis, url, duration }) {
    const fleet = { file: new URL('member.mjs', import.meta.url), processes: PROCESSES, settings: { ...row, url } };
    // The first window goes to whoever comes first, and must have passed.
    const { reports, window } = await runFleet(fleet, () => watchRedis(redis, { warmUp: 1.5 * interval, duration }));
    return {
      ...perTask(window, countStarts(reports.flat(), window)),
      small: quotaUse(reports[0], QUOTA, window).used,
      large: quotaUse(reports.slice(1).flat(), QUOTA, window).used,
      peak: quotaUse(reports.flat(), QUOTA, window).peak,
    };
  },
  goals(results) {
    const ours = variants.map(({ variant }) => ({ variant, ...results[`${OURS}, ${variant}`] }));
    return [
      ...ours.map(({ variant, small, large }) => [`each gets 45–55%, with ${variant}`, isHalf(small) && isHalf(large)]),
      ['never more than the quota', ours.every(({ peak }) => peak <= 1)],
    ];
  },
  isSound: ({ peak }) => peak <= 1,
};
