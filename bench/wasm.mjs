// node bench/wasm.mjs [--rounds N] [--only REGEX] [--markdown]
// What a warm task costs on WebAssembly, beside the addon. The rows are those of run.mjs.
import { parseArgs } from 'node:util';
import { wholeNumber } from './lib/arguments.mjs';
import { OURS } from './lib/contenders.mjs';
import { header, table } from './lib/report.mjs';
import { chooseRows, measureRow } from './lib/rounds.mjs';

// The table gives each ratio against `OURS`, and a target is the least that it may be.
const BUILDS = [
  { name: OURS, label: 'WebAssembly', nodeFlags: ['--no-addons'] },
  { name: 'addon', label: 'addon', contender: OURS },
];
const MOST_RATIO = 1.5;

const { values: options } = parseArgs({
  options: {
    rounds: { type: 'string', default: '5' },
    only: { type: 'string', default: '^(burst|closed-loop|one-caller|timeout|keys)$' },
    markdown: { type: 'boolean', default: false },
  },
});
const rounds = wholeNumber('rounds', options.rounds);
const rows = chooseRows(options.only);

console.log(header([]));

for (const row of rows) {
  const measured = measureRow(row, BUILDS, rounds);
  console.log(`\n${table({ ...row, targets: { addon: 1 / MOST_RATIO } }, measured, options)}`);
}
