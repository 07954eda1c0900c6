// node bench/run.mjs [--rounds N] [--only REGEX] [--contenders REGEX] [--markdown]
import { parseArgs } from 'node:util';
import { matching, wholeNumber } from './lib/arguments.mjs';
import { contenderNames, loadContender } from './lib/contenders.mjs';
import { header, table } from './lib/report.mjs';
import { chooseRows, measureRow } from './lib/rounds.mjs';
import { rowFor } from './rows.mjs';

const { values: options } = parseArgs({
  options: {
    rounds: { type: 'string' },
    only: { type: 'string', default: '' },
    contenders: { type: 'string', default: '' },
    markdown: { type: 'boolean', default: false },
  },
});
const rounds = wholeNumber('rounds', options.rounds);
const rows = chooseRows(options.only);
const names = matching('contenders', contenderNames, options.contenders);
const contenders = await Promise.all(names.map(async (name) => ({ name, exports: await loadContender(name) })));

console.log(header(contenders.flatMap(({ exports }) => exports.peer ?? [])));

for (const row of rows) {
  const entries = contenders
    .filter(({ name, exports }) => rowFor(row, name).needs in exports && !row.without.includes(name))
    .map(({ name, exports }) => ({ name, label: exports.peer ?? name, replaces: exports.replaces }));
  if (entries.length === 0) continue;
  const measured = measureRow(row, entries, rounds ?? row.rounds);
  console.log(`\n${table(row, measured, options)}`);
}
