// Forked with CONTENDER [BACKGROUND]: a server whose handler computes. Sends its port, and ends when it is disconnected.
import Fastify from 'fastify';
import { busyContenders } from './contenders.mjs';
import { HANDLER_MS } from './drills.mjs';

const TINY_TASK_MS = 0.01;

function compute(ms) {
  const end = performance.now() + ms;
  while (performance.now() < end);
}

function* endless() {
  for (;;) yield;
}

/** Work that never lets the event loop idle, though it gives way to every request. */
const backgrounds = {
  immediates: () => setImmediate(backgrounds.immediates),
  batch: (pool) => pool.map(endless(), async () => compute(TINY_TASK_MS)),
};

const [name, background] = process.argv.slice(2);

const app = Fastify();
const pool = await busyContenders[name].guard(app);
app.get('/', async () => {
  compute(HANDLER_MS);
  return 'done';
});
await app.listen({ host: '127.0.0.1', port: 0 });

process.on('disconnect', () => process.exit());
// The background starts with the first caller, as work on a running server does, and not in the rush of start-up.
// A batch that fails ends the process, and so the drill.
if (background !== undefined) app.server.once('connection', () => backgrounds[background](pool));
process.send(app.server.address().port);
