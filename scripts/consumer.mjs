// Copied into a project that has installed the package, and run there by check-installs.mjs.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { mapLimit, Pool, PoolError } from 'spillway';

const require = createRequire(import.meta.url);

const hasPeers = process.argv.includes('--with-peers');
const PEERS = { 'spillway/opentelemetry': '@opentelemetry/api' };

for (const [subpath, target] of Object.entries(require('spillway/package.json').exports)) {
  if (typeof target === 'string') continue;
  const entry = `spillway${subpath.slice(1)}`;
  if (entry in PEERS && !hasPeers) {
    assert.throws(() => require(entry), { message: new RegExp(`Cannot find module '${PEERS[entry]}'`) });
    continue;
  }
  assert.deepEqual({ ...(await import(entry)) }, { ...require(entry) }, `import and require of ${entry} differ`);
}

assert.deepEqual(await mapLimit([1, 2, 3], 2, async (n) => n * 2), [2, 4, 6]);

const pool = new Pool({ concurrency: 1, maxQueue: 0 });
const accepted = pool.run(() => 'done');
await assert.rejects(
  pool.run(() => 'refused'),
  PoolError,
);
assert.equal(await accepted, 'done');

const { registerMetrics } = require('spillway/prometheus');
if (hasPeers) {
  require('spillway/opentelemetry').registerMetrics(pool);
  registerMetrics(pool);
  for (const client of ['prom-client', '@prometheus-io/client']) {
    assert.match(await require(client).register.metrics(), /^spillway_tasks_submitted_total\{.*\} 2$/m);
  }
} else {
  assert.throws(() => registerMetrics(pool), /Install one of them/);
}
