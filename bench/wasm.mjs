// node bench/wasm.mjs [--rounds N] [--only REGEX] [--markdown]
// What a warm task costs on WebAssembly, beside the addon. The rows are those of run.mjs.
import { execFileSync } from 'node:child_process';
import { parseArgs } from 'node:util';
import { root } from '../scripts/commands.mjs';
import { matching, wholeNumber } from './lib/arguments.mjs';
import { OURS } from './lib/contenders.mjs';
import { header, table } from './lib/report.mjs';
import { rows } from './rows.mjs';

const MOST_RATIO = 1.5;

const { values: options } = parseArgs({
  options: {
    rounds: { type: 'string', default: '5' },
    only: { type: 'string', default: '^(burst|closed-loop|one-caller|timeout|keys)$' },
    markdown: { type: 'boolean', default: false },
  },
});
const rounds = wholeNumber('rounds', options.rounds);
const rowIds = matching(
  'only',
  rows.map(({ id }) => id),
  options.only,
);

const measure = (row, flags) =>
  JSON.parse(execFileSync(process.execPath, [...flags, 'bench/measure.mjs', row.id, OURS], { cwd: root }));

console.log(header([]));

for (const row of rows.filter(({ id }) => rowIds.includes(id))) {
  // The table gives each ratio against `OURS`, and a target is the least that it may be.
  const entries = [
    { name: OURS, label: 'WebAssembly', flags: ['--no-addons'], samples: [] },
    { name: 'addon', label: 'addon', flags: [], samples: [] },
  ];
  // In turns, so that drift in the machine hits both alike.
  for (let round = 0; round < rounds; round++) {
    for (const { flags, samples } of entries) samples.push(measure(row, flags));
  }
  console.log(`\n${table({ ...row, targets: { addon: 1 / MOST_RATIO } }, entries, options)}`);
}
