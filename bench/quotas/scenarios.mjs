//   measure  (contender, margin) => figures
//   columns  by heading: figures => text
//   targets  by description: our figures => whether it is met
import { besideBatch, sharedAccount } from './account.mjs';
import { cpuOfRequests } from './cpu.mjs';
import {
  ACCOUNT,
  FLOOD,
  IN_TIME_MS,
  INTERACTIVE,
  OTHER,
  OVERESTIMATE,
  PROMPTS,
  QUIET,
  RATE,
  WINDOWS,
} from './load.mjs';
import { exactEstimates, highEstimates } from './prompts.mjs';
import { besideFlood } from './tenants.mjs';

export const PEERS = ['bottleneck', 'p-queue'];

const percent = (share) => (share * 100).toFixed(1);
/** A call that failed has waited for ever, which JSON writes as null. */
const percentOrFailed = (share) => (share === null || share === Infinity ? 'failed' : percent(share));
const refusals = { 'Answers of 429': ({ refused }) => String(refused) };
const failures = { Failed: ({ failed }) => String(failed) };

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
  account: {
    title:
      `${PROMPTS} prompts through the openai SDK, to a bucket that holds a sixth of a minute of ${ACCOUNT.interval} ms, ` +
      `while another client takes ${OTHER.least * 100}–${OTHER.most * 100}%`,
    contenders: ['spillway', 'spillway, no remaining', 'the SDK alone', 'bottleneck'],
    measure: sharedAccount,
    columns: {
      ...refusals,
      ...failures,
      'Used of what was available, %': ({ used }) => percent(used),
      'Time, s': ({ elapsed }) => (elapsed / 1000).toFixed(1),
    },
    targets: {
      'at most 5 answers of 429': ({ refused }) => refused <= 5,
      'none failed': ({ failed }) => failed === 0,
      'at least 90% of what was available used': ({ used }) => used >= 0.9,
    },
  },
  interactive: {
    title: `${INTERACTIVE.calls} streamed calls beside that batch, and their wait for the first word`,
    contenders: ['spillway', 'the SDK alone', 'bottleneck'],
    measure: besideBatch,
    columns: {
      'Median, % of the minute': ({ median }) => percentOrFailed(median),
      'p95, % of the minute': ({ p95 }) => percentOrFailed(p95),
      ...failures,
      'Prompts of the batch that failed': ({ batchFailed }) => String(batchFailed),
    },
    targets: { 'p95 at most 5% of the minute': ({ p95 }) => p95 !== null && p95 <= 0.05 },
  },
  cpu: {
    title: "the client's CPU time for a small response on loopback",
    contenders: ['spillway', 'spillway, under the SDK', 'fetch with a signal', 'bottleneck'],
    measure: cpuOfRequests,
    columns: {
      'Without, µs': ({ bare }) => bare.toFixed(0),
      'With, µs': ({ limited }) => limited.toFixed(0),
      'More, %': ({ ratio }) => percent(ratio - 1),
    },
    targets: { 'at most 15% more than bare fetch': ({ ratio }) => ratio <= 1.15 },
  },
};
