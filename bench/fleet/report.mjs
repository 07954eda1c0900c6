import { printColumns } from '../lib/columns.mjs';
import { OURS } from '../lib/contenders.mjs';
import { SLOTS } from './load.mjs';

const percent = (share) => (share * 100).toFixed(1);

const columns = {
  'Busy, %': ({ busy }) => percent(busy),
  'Tasks/s': ({ throughput }) => throughput.toFixed(0),
  'Shares, %': ({ shares }) =>
    shares.length <= 3 ? shares.map(percent).join(', ') : `${percent(shares[0])}–${percent(shares.at(-1))}`,
  Peak: ({ peak }) => String(peak),
  'Round trips': ({ roundTrips }) => roundTrips.toFixed(2),
  'In scripts': ({ inScripts }) => inScripts.toFixed(1),
  'Redis CPU, µs': ({ cpuMicros }) => cpuMicros.toFixed(0),
};

export const printTable = (results, options) => printColumns(columns, results, options);

export function targets({ [OURS]: ours, ...peers }) {
  return [
    ['at least 92% busy', ours.busy >= 0.92],
    ...Object.entries(peers).map(([name, { busy }]) => [`busier than ${name}`, ours.busy > busy]),
    ['no process under 25% of the work', ours.shares[0] >= 0.25],
    [`never more than ${SLOTS} tasks`, ours.peak <= SLOTS],
  ]
    .map(([target, isMet]) => `- ${target}: ${isMet ? 'met' : 'MISSED'}`)
    .join('\n');
}
