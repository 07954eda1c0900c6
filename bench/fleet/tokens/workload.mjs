// A quota of tokens over the whole fleet, with more demand than it allows.
import { OURS } from '../../lib/contenders.mjs';
import { OVERESTIMATE } from '../../quotas/load.mjs';
import { perTask, watchRedis } from '../counters.mjs';
import { cpuGoals, fixed, loadColumns, percent } from '../format.mjs';
import { runFleet } from '../processes.mjs';
import { countStarts, quotaUse } from '../spans.mjs';
import { contenders } from './contenders.mjs';
import { CALLERS, PROCESSES, QUOTA, TASK_MS } from './load.mjs';

const { limit, interval } = QUOTA;

const variants = [
  { variant: 'exact', overestimate: 1, corrects: false },
  { variant: 'corrected', overestimate: OVERESTIMATE, corrects: true },
  { variant: 'uncorrected', overestimate: OVERESTIMATE, corrects: false },
];

function figuresOf({ reports, window }) {
  const spans = reports.flat();
  return { ...perTask(window, countStarts(spans, window)), ...quotaUse(spans, QUOTA, window) };
}

export const tokens = {
  rows: variants.flatMap((variant) => Object.keys(contenders).map((name) => ({ name, ...variant }))),
  duration: 4000,
  // A shorter measurement could fall between two bursts of starts.
  leastDuration: 2 * interval,
  columns: {
    'Used, %': ({ used }) => percent(used),
    'Fullest window, %': ({ peak }) => (peak * 100).toFixed(2),
    'Tasks/s': fixed('throughput'),
    ...loadColumns,
  },
  describe: ({ roundTrip }) =>
    `${PROCESSES} processes, ${roundTrip}. ${limit} tokens in ${interval} ms, ${CALLERS} callers in each process, ` +
    `${TASK_MS} ms tasks. Estimates are exact, or ${OVERESTIMATE} times too high and then corrected or not.`,
  async measure(row, { redis, url, duration }) {
    const fleet = { file: new URL('member.mjs', import.meta.url), processes: PROCESSES, settings: { ...row, url } };
    return figuresOf(await runFleet(fleet, () => watchRedis(redis, { warmUp: 1.5 * interval, duration })));
  },
  goals(results) {
    const ours = (variant) => results[`${OURS}, ${variant}`];
    return [
      ['at least 95% used with exact estimates', ours('exact').used >= 0.95],
      ['at least 95% used with corrected estimates', ours('corrected').used >= 0.95],
      ['never more than the quota', variants.every(({ variant }) => ours(variant).peak <= 1)],
      ...cpuGoals(2, ours('corrected'), 'rate-limiter-flexible', results['rate-limiter-flexible, corrected']),
    ];
  },
  isSound: ({ peak }) => peak <= 1,
};
