// One measurement, printed as JSON: node [--cpu-prof] bench/measure.mjs ROW CONTENDER [--duration MS]
import { parseArgs } from 'node:util';
import { oneOf, wholeNumber } from './lib/arguments.mjs';
import { contenderNames, loadContender } from './lib/contenders.mjs';
import { rowFor, rows } from './rows.mjs';

const { values, positionals } = parseArgs({ allowPositionals: true, options: { duration: { type: 'string' } } });
const rowIds = rows.map(({ id }) => id);
const id = oneOf('ROW', rowIds, positionals[0]);
const name = oneOf('CONTENDER', contenderNames, positionals[1]);
const row = rowFor(rows[rowIds.indexOf(id)], name);
const duration = wholeNumber('duration', values.duration) ?? row.duration;

const contender = await loadContender(name);
const adapter = contender[row.needs];
if (!adapter) throw new TypeError(`${name} cannot run ${row.id}: it does not export ${row.needs}`);

console.log(JSON.stringify(await row.workload({ adapter, contender, name }, { ...row, duration })));
