// How long an export of 100 pools of 100 kinds takes, and how long it blocks the event loop.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import successor from '@prometheus-io/client';
import original from 'prom-client';
import { Pool } from 'spillway';
import * as opentelemetry from 'spillway/opentelemetry';
import * as prometheus from 'spillway/prometheus';

const [POOLS, KINDS, ROUNDS] = [100, 100, 3];
const range = (length) => Array.from({ length }, (_, index) => index);

function scraper({ Registry }) {
  const registry = new Registry();
  return { register: (pool) => prometheus.registerMetrics(pool, registry), run: () => registry.metrics() };
}

function collector() {
  const reader = new (class extends MetricReader {})();
  const meter = new MeterProvider({ readers: [reader] }).getMeter('bench');
  return { register: (pool) => opentelemetry.registerMetrics(pool, meter), run: () => reader.collect() };
}

async function measure(run) {
  const start = performance.now();
  let running = true;
  const exported = nextTurn()
    .then(run)
    .finally(() => (running = false));
  let longest = 0;
  while (running) {
    const before = performance.now();
    await nextTurn();
    longest = Math.max(longest, performance.now() - before);
  }
  await exported;
  return `${Math.round(performance.now() - start)} ms, longest block ${Math.round(longest)} ms`;
}

const exporters = {
  'prom-client': scraper(original),
  '@prometheus-io/client': scraper(successor),
  OpenTelemetry: collector(),
};
for (const index of range(POOLS)) {
  const pool = new Pool({ name: `pool-${index}`, concurrency: 8, maxQueue: KINDS });
  for (const { register } of Object.values(exporters)) register(pool);
  await Promise.all(range(KINDS).map((kind) => pool.run(() => {}, { kind: `kind-${kind}` })));
}
for (const [name, { run }] of Object.entries(exporters)) {
  for (let round = 0; round < ROUNDS; round++) console.log(`${name}: ${await measure(run)}`);
}
