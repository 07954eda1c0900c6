// node bench/fleet/run.mjs [--duration MS] [--only REGEX] [--contenders REGEX] [--markdown]
//
// A workload has `rows`, each with a contender's `name` and perhaps a `variant`, and `measure` gives a row's figures.
// `goals` depend on the machine, and are only printed. `isSound` does not, so the run fails without it.
import { parseArgs } from 'node:util';
import { matching, wholeNumber } from '../lib/arguments.mjs';
import { printColumns } from '../lib/columns.mjs';
import { OURS } from '../lib/contenders.mjs';
import { header } from '../lib/report.mjs';
import { failover } from './failover/workload.mjs';
import { fair } from './fair/workload.mjs';
import { verdicts } from './format.mjs';
import { gateway } from './gateway/workload.mjs';
import { idle } from './idle/workload.mjs';
import { light } from './light/workload.mjs';
import { startServer } from './server.mjs';
import { slots } from './slots/workload.mjs';
import { tenants } from './tenants/workload.mjs';
import { tokens } from './tokens/workload.mjs';
import { urgent } from './urgent/workload.mjs';

const workloads = { ...slots, ...tenants, tokens, ...light, idle, ...failover, urgent, fair, gateway };

const { values: options } = parseArgs({
  options: {
    duration: { type: 'string' },
    only: { type: 'string', default: '' },
    contenders: { type: 'string', default: '' },
    markdown: { type: 'boolean', default: false },
  },
});
const chosenDuration = wholeNumber('duration', options.duration);
const ids = matching('only', Object.keys(workloads), options.only);
const entered = new Set(ids.flatMap((id) => workloads[id].rows.map(({ name }) => name)));
const names = matching('contenders', [...entered], options.contenders);

async function run(id, server) {
  const workload = workloads[id];
  const rows = workload.rows.filter(({ name }) => names.includes(name));
  if (rows.length === 0) return;
  const duration = Math.max(chosenDuration ?? workload.duration, workload.leastDuration ?? 0);
  const context = { ...(await server.link(workload.addedRoundTrip)), duration };
  console.log(`\n${id}: ${workload.describe(context)} ${duration} ms measured.\n`);

  const results = {};
  for (const row of rows) {
    const label = row.variant ? `${row.name}, ${row.variant}` : row.name;
    await server.redis.flushall();
    results[label] = await workload.measure(row, context);
    if (row.name === OURS && workload.isSound?.(results[label]) === false) {
      console.error(`${id}: ${label} exceeded a limit or lost a task`);
      process.exitCode = 1;
    }
  }
  printColumns(workload.columns, results, options);
  if (workload.goals && names.includes(OURS)) console.log(`\n${verdicts(workload.goals(results))}`);
}

const server = await startServer();
try {
  const peers = names.filter((name) => name !== OURS);
  const [, version] = /redis_version:(\S+)/.exec(await server.redis.info('server'));
  // The header's last line is about ratios, which these tables do not have.
  console.log(`${header(peers).split('\n').slice(0, -1).join('\n')} Redis ${version}.`);
  for (const id of ids) await run(id, server);
} finally {
  await server.stop();
}
