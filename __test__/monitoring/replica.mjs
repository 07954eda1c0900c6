// A process with a pool in each state that the dashboard tells apart. It sends its parent the port of its metrics.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { Gauge, Registry } from 'prom-client';
import { Pool, redisLimit } from 'spillway';
import { registerMetrics } from 'spillway/prometheus';

const ROUNDS = 1200;
const HOUR = 3_600_000;

const registry = new Registry();
const calls = new Gauge({
  name: 'real_calls',
  help: 'Calls in flight, as the tasks count them.',
  registers: [registry],
});

function exported(name, options) {
  const pool = new Pool({ name, concurrency: 9, maxQueue: 10, ...options });
  registerMetrics(pool, registry);
  return pool;
}

const quotas = { tokens: { limit: 100, interval: HOUR } };
const shared = redisLimit('api', { url: process.argv[2], concurrency: 9, quotas, fallbackConcurrency: 1 });
shared.on('unavailable', () => {});
const gateway = exported('gateway', { shared });
// Its series repeat the process's use of the shared quota.
exported('idle', { shared });
const busy = exported('busy', { concurrency: Infinity, maxQueue: Infinity });
const queueing = exported('queueing', { concurrency: 1 });
const metered = exported('metered', { quotas });
const broken = exported('broken', { breaker: { openFor: HOUR } });

const forever = () => new Promise(() => {});
const call = () => (calls.inc(), forever());
const fail = () => Promise.reject(new Error('down'));
const submit = (pool, task, options) => pool.run(task, options).catch(() => {});

for (let n = 0; n < 50; n++) await submit(broken, fail);
let round = 0;
setInterval(() => {
  if (++round === ROUNDS) process.exit(1);
  submit(gateway, call, { cost: { tokens: 10 } });
  submit(busy, () => {});
  submit(metered, () => {}, { cost: { tokens: 50 } });
  submit(broken, fail);
  // A new waiter for each that leaves, so that none grows old.
  queueing.clear();
  submit(queueing, forever);
}, 50);

const server = createServer(async (_request, response) => {
  response.setHeader('Content-Type', registry.contentType).end(await registry.metrics());
});
await once(server.listen(0, '127.0.0.1'), 'listening');
process.on('disconnect', () => process.exit());
process.send(server.address().port);
