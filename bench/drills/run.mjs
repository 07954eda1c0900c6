// node bench/drills/run.mjs [--only REGEX] [--contenders REGEX] [--transport REGEX] [--markdown] [--chart FILE]
import { writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { mapLimit } from 'spillway';
import { matching } from '../lib/arguments.mjs';
import { header } from '../lib/report.mjs';
import { chart } from './chart.mjs';
import { drills, sharedDrills } from './drills.mjs';
import { families } from './families.mjs';
import { report } from './report.mjs';

/** The drill that --chart draws, unless --only leaves it out. */
const CHARTED = 'halved';

const { values: options } = parseArgs({
  options: {
    only: { type: 'string', default: '' },
    contenders: { type: 'string', default: '' },
    transport: { type: 'string', default: '' },
    markdown: { type: 'boolean', default: false },
    chart: { type: 'string' },
  },
});

const unique = (items) => [...new Set(items)];
const choose = (flag, part) =>
  matching(flag, unique(families.flatMap((family) => Object.keys(family[part]))), options[flag]);
const chosen = {
  drills: choose('only', 'drills'),
  contenders: choose('contenders', 'contenders'),
  transports: choose('transport', 'transports'),
};
const chosenIn = (family, part) => Object.keys(family[part]).filter((name) => chosen[part].includes(name));

function rowsOf(family) {
  return chosenIn(family, 'transports')
    .flatMap((transport) =>
      chosenIn(family, 'drills').map((id) => {
        const drill = family.drills[id];
        const names = chosenIn(family, 'contenders').filter((name) => drill.onlyFor?.includes(name) ?? true);
        return { family, id, drill, transport, names, results: Object.fromEntries(names.map((name) => [name, null])) };
      }),
    )
    .filter(({ names }) => names.length > 0);
}

function printHeader(rows) {
  const peers = rows.flatMap(({ family, names }) => names.flatMap((name) => family.contenders[name].peer ?? []));
  const machineAndPeers = header(unique(peers)).split('\n').slice(0, -1);
  const titles = unique(rows.map(({ id, drill }) => `- ${id}: ${drill.title}`));
  console.log([...machineAndPeers, '', ...titles, ''].join('\n'));
}

async function fillIn(rows, { measure, sideBySide }) {
  const runs = rows.flatMap((row) => row.names.map((name) => ({ ...row, name })));
  await mapLimit(runs, sideBySide, async ({ family, id, drill, transport, names, results, name }) => {
    if (name === names[0]) console.error(`Running ${id}, ${transport}`);
    results[name] = await measure(id, name);
    family.check?.(drill, name, results[name]);
  });
}

const rows = families.flatMap(rowsOf);
if (rows.length === 0) throw new RangeError('No drill matches --only, --contenders and --transport together');
const charted =
  rows.findLast(({ id }) => id === CHARTED) ?? rows.findLast(({ id }) => id in drills || id in sharedDrills);
if (options.chart !== undefined && charted === undefined) throw new RangeError('--chart: no chosen drill has a chart');

printHeader(rows);
for (const family of unique(rows.map((row) => row.family))) {
  const ownRows = rows.filter((row) => row.family === family);
  for (const [name, transport] of Object.entries(family.transports)) {
    await fillIn(
      ownRows.filter((row) => row.transport === name),
      transport,
    );
  }
  console.log(`${report(family, ownRows, options)}\n`);
}
if (options.chart !== undefined) writeFileSync(options.chart, chart(charted.drill, charted.results));
