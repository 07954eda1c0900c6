//   measure  (contender, margin) => figures
//   columns  by heading: figures => text
//   targets  by description: our figures => whether it is met
import { FLOOD, IN_TIME_MS, OVERESTIMATE, PROMPTS, QUIET, RATE, WINDOWS } from './load.mjs';
import { exactEstimates, highEstimates } from './prompts.mjs';
import { besideFlood } from './tenants.mjs';

export const PEERS = ['bottleneck', 'p-queue'];

const percent = (share) => (share * 100).toFixed(1);
const refusals = { 'Answers of 429': ({ refused }) => String(refused) };

export const scenarios = {
  prompts: {
    title: `${PROMPTS} prompts of mixed cost`,
    contenders: ['spillway', 'spillway, no margin', ...PEERS],
    measure: exactEstimates,
    columns: {
      ...refusals,
      'Time, s': ({ elapsed }) => (elapsed / 1000).toFixed(2),
      'Over the ideal': ({ overIdeal }) => `${overIdeal.toFixed(3)}×`,
    },
    targets: {
      'at most 1 answer of 429': ({ refused }) => refused <= 1,
      'at most 1.07× the ideal time': ({ overIdeal }) => overIdeal <= 1.07,
    },
  },
  estimates: {
    title: `the same with estimates ${OVERESTIMATE}× too high, over the first ${WINDOWS} windows`,
    contenders: ['spillway', 'spillway, no charge', ...PEERS],
    measure: highEstimates,
    columns: { ...refusals, 'Quota used, %': ({ used }) => percent(used) },
    targets: { 'at least 90% of the quota used': ({ used }) => used >= 0.9 },
  },
  tenants: {
    title:
      `${QUIET.tenants} quiet tenants want ${QUIET.ofRate * 100}% of ${RATE.limit} calls in ${RATE.interval} ms, ` +
      `and a flood ${FLOOD.ofRate * 100}%`,
    contenders: ['spillway', 'spillway, not fair', ...PEERS],
    measure: besideFlood,
    columns: {
      [`Quiet calls answered in ${IN_TIME_MS} ms, %`]: ({ inTime }) => percent(inTime),
      'Their median, ms': ({ median }) => median?.toFixed(0) ?? '–',
      'Rate used, %': ({ used }) => percent(used),
    },
    targets: { 'at least 95% of quiet calls in time': ({ inTime }) => inTime >= 0.95 },
  },
};
