// node bench/drills/run.mjs [--only REGEX] [--contenders REGEX] [--transport REGEX] [--markdown] [--chart FILE]
import { writeFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { mapLimit } from 'spillway';
import { matching } from '../lib/arguments.mjs';
import { OURS } from '../lib/contenders.mjs';
import { header } from '../lib/report.mjs';
import { chart } from './chart.mjs';
import { contenders } from './contenders.mjs';
import { drills, SHARED_TARGET, sharedDrills, SLOTS, TARGET } from './drills.mjs';
import { percent, tables } from './report.mjs';
import { transports } from './transports.mjs';

/** The drill that --chart draws, unless --only leaves it out. */
const CHARTED = 'halved';

const allDrills = { ...drills, ...sharedDrills };
/** A rate's windows need not line up with the counted time, so one more of them may fall in it. */
const MOST_OF_RATE = 1.04;

function checkLimitWasKept(id, name, { mostRunning, goodput }) {
  const isKept = allDrills[id].limit?.rate ? goodput <= MOST_OF_RATE : mostRunning === SLOTS;
  if (!isKept) throw new Error(`${name} did not keep to its limit in ${id}`);
}

const { values: options } = parseArgs({
  options: {
    only: { type: 'string', default: '' },
    contenders: { type: 'string', default: '' },
    transport: { type: 'string', default: '' },
    markdown: { type: 'boolean', default: false },
    chart: { type: 'string' },
  },
});
const ids = matching('only', Object.keys(allDrills), options.only);
const names = matching('contenders', Object.keys(contenders), options.contenders);
const chosenTransports = matching('transport', Object.keys(transports), options.transport);

const peers = new Set(names.flatMap((name) => contenders[name].peer ?? []));
const machineAndPeers = header([...peers])
  .split('\n')
  .slice(0, -1);
console.log([...machineAndPeers, '', ...ids.map((id) => `- ${id}: ${allDrills[id].title}`), ''].join('\n'));

/** Plays the chosen drills of `family` on each of its transports, and prints their tables and a verdict. */
async function runFamily(family, { entrants, target, scope }) {
  const rows = [];
  for (const transport of chosenTransports.filter((name) => transports[name].drills === family)) {
    const { measure, sideBySide } = transports[transport];
    const ownRows = ids.filter((id) => id in family).map((id) => ({ id, transport, results: {} }));
    const runs = ownRows.flatMap((row) => entrants.map((name) => ({ row, name })));
    const figures = await mapLimit(runs, sideBySide, ({ row, name }) => {
      if (name === entrants[0]) console.error(`Running ${row.id}, ${transport}`);
      return measure(row.id, name);
    });
    runs.forEach(({ row, name }, index) => {
      checkLimitWasKept(row.id, name, figures[index]);
      row.results[name] = figures[index];
    });
    rows.push(...ownRows);
  }
  if (rows.length === 0) return rows;

  console.log(`${tables(rows, entrants, options)}\n`);
  if (entrants.includes(OURS)) {
    const missed = rows.filter(({ results }) => results[OURS].goodput < target);
    const verdict = missed.map(({ id, transport }) => `MISSED in ${id}, ${transport}`).join('; ') || 'met';
    console.log(`A goodput of ${percent(target)} for ${OURS} in every drill ${scope}: ${verdict}\n`);
  }
  return rows;
}

const rows = await runFamily(drills, { entrants: names, target: TARGET, scope: 'of one pool' });
if (names.includes(OURS)) {
  rows.push(
    ...(await runFamily(sharedDrills, { entrants: [OURS], target: SHARED_TARGET, scope: 'with a shared limit' })),
  );
}
if (rows.length === 0) throw new RangeError('No drill matches --only, --contenders and --transport together');

if (options.chart !== undefined) {
  const { id, results } = rows.findLast((row) => row.id === CHARTED) ?? rows.at(-1);
  writeFileSync(options.chart, chart(allDrills[id], results));
}
