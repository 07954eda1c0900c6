// node bench/run.mjs [--rounds N] [--only REGEX] [--contenders REGEX] [--markdown]
import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { matching, wholeNumber } from './lib/arguments.mjs';
import { contenderNames, loadContender } from './lib/contenders.mjs';
import { header, table } from './lib/report.mjs';
import { rowFor, rows } from './rows.mjs';

const MEASURE = fileURLToPath(new URL('measure.mjs', import.meta.url));

const { values: options } = parseArgs({
  options: {
    rounds: { type: 'string' },
    only: { type: 'string', default: '' },
    contenders: { type: 'string', default: '' },
    markdown: { type: 'boolean', default: false },
  },
});
const rounds = wholeNumber('rounds', options.rounds);
const rowIds = matching(
  'only',
  rows.map(({ id }) => id),
  options.only,
);
const names = matching('contenders', contenderNames, options.contenders);
const contenders = await Promise.all(names.map(async (name) => ({ name, exports: await loadContender(name) })));

function measureInOwnProcess(row, name) {
  const output = execFileSync(process.execPath, [MEASURE, row.id, name], {
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'inherit'],
    timeout: 120_000,
  });
  return JSON.parse(output);
}

console.log(header(contenders.flatMap(({ exports }) => exports.peer ?? [])));

for (const row of rows.filter(({ id }) => rowIds.includes(id))) {
  const entries = contenders
    .filter(({ name, exports }) => rowFor(row, name).needs in exports && !row.without.includes(name))
    .map(({ name, exports }) => ({ name, label: exports.peer ?? name, replaces: exports.replaces, samples: [] }));
  if (entries.length === 0) continue;

  // Contenders take turns, and each round starts with the next one, so that drift in the machine hits all alike.
  for (let round = 0; round < (rounds ?? row.rounds); round++) {
    for (let turn = 0; turn < entries.length; turn++) {
      const { name, samples } = entries[(round + turn) % entries.length];
      samples.push(measureInOwnProcess(row, name));
    }
  }
  console.log(`\n${table(row, entries, options)}`);
}
