import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { AggregatorRegistry, Gauge, register, Registry } from 'prom-client';
import { registerMetrics } from 'spillway/prometheus';
import { root } from '../../scripts/commands.mjs';
import { virtualClock } from '../support/clock.mjs';
import { abandonOne, AWKWARD_NAMES, awkwardPools, limitedPools, workload } from '../support/exported.mjs';
import { makePool } from '../support/pools.mjs';
import { isRequired } from '../support/tools.mjs';

const linesOf = async (registry) => (await registry.metrics()).split('\n');

const lineOf = (name, labels, value) =>
  `spillway_${name}{${Object.entries(labels).map(([label, text]) => `${label}=${JSON.stringify(text)}`)}} ${value}`;

async function assertLines(registry, expected) {
  const lines = await linesOf(registry);
  const missing = expected.filter((line) => !lines.includes(line));
  assert.deepEqual(missing, []);
}

async function poolNames(registry) {
  const { values } = await registry.getSingleMetric('spillway_tasks_running').get();
  return values.map(({ labels }) => labels.pool);
}

async function busyRegistry(t, contentType) {
  const clock = virtualClock(t);
  const registry = new Registry(contentType);
  const pool = makePool({ name: 'db', maxQueue: 1 });
  registerMetrics(pool, registry);
  await workload(pool, clock);
  return registry;
}

for (const [format, contentType, counterFamily] of [
  ['the text format', Registry.PROMETHEUS_CONTENT_TYPE, 'spillway_retries_total'],
  ['OpenMetrics', Registry.OPENMETRICS_CONTENT_TYPE, 'spillway_retries'],
]) {
  describe(format, () => {
    test('gives gauges, counters and histograms in seconds, the same at each scrape', async (t) => {
      const registry = await busyRegistry(t, contentType);
      await assertLines(registry, [
        '# TYPE spillway_tasks_running gauge',
        `# TYPE ${counterFamily} counter`,
        '# TYPE spillway_task_run_seconds histogram',
        'spillway_concurrency_limit{pool="db"} 1',
        'spillway_queue_limit{pool="db"} 1',
        'spillway_tasks_running{pool="db"} 1',
        'spillway_tasks_queued{pool="db"} 1',
        'spillway_oldest_wait_seconds{pool="db"} 3',
        'spillway_tasks_submitted_total{pool="db",kind="read"} 3',
        'spillway_tasks_submitted_total{pool="db",kind="write"} 2',
        'spillway_tasks_settled_total{pool="db",kind="read",outcome="fulfilled"} 1',
        'spillway_tasks_settled_total{pool="db",kind="read",outcome="failed"} 1',
        'spillway_tasks_settled_total{pool="db",kind="read",outcome="refused"} 1',
        'spillway_tasks_settled_total{pool="db",kind="read",outcome="timedOut"} 0',
        'spillway_retries_total{pool="db",kind="read"} 1',
        'spillway_task_wait_seconds_sum{pool="db",kind="read"} 2',
        'spillway_task_wait_seconds_count{pool="db",kind="read"} 2',
        'spillway_task_run_seconds_sum{pool="db",kind="read"} 2.5',
        'spillway_task_run_seconds_count{pool="db",kind="read"} 2',
      ]);
      assert.equal(await registry.metrics(), await registry.metrics());
    });

    test('each bucket counts every task up to and including its bound', async (t) => {
      const text = await (await busyRegistry(t, contentType)).metrics();
      const buckets = [...text.matchAll(/^spillway_task_run_seconds_bucket.*"read",le="(.*)"} (.*)$/gm)];
      assert.ok(buckets.length > 5);
      assert.equal(buckets.at(-1)[1], '+Inf');
      for (const [line, le, count] of buckets) {
        assert.equal(Number(count), [0.5, 2].filter((seconds) => le === '+Inf' || seconds <= Number(le)).length, line);
      }
    });

    test('names stay text', async () => {
      const registry = new Registry(contentType);
      await awkwardPools((pool) => registerMetrics(pool, registry));
      // For these names, the format's escapes are JSON's.
      const quoted = AWKWARD_NAMES.map((name) => JSON.stringify(name));
      assert.deepEqual(
        (await linesOf(registry)).filter((line) => line.startsWith('spillway_tasks_submitted_total')),
        quoted.map((name) => `spillway_tasks_submitted_total{pool=${name},kind=${name}} 1`),
      );
    });

    test('pools share a registry, and the last undo empties it', async () => {
      const registry = new Registry(contentType);
      const [undoA, undoB] = ['a', 'b'].map((name) => registerMetrics(makePool({ name }), registry));
      await assertLines(registry, ['spillway_queue_limit{pool="a"} +Inf', 'spillway_queue_limit{pool="b"} +Inf']);
      undoA();
      assert.deepEqual(await poolNames(registry), ['b']);
      undoB();
      assert.deepEqual(registry.getMetricsAsArray(), []);
    });
  });
}

test('counts from before registration, abandoned tasks included, and listens to nothing', async (t) => {
  const registry = new Registry();
  const pool = makePool({ abortGrace: 0 });
  t.mock.method(process, 'emitWarning', () => {});
  await abandonOne(pool, virtualClock(t));
  registerMetrics(pool, registry);
  await assertLines(registry, ['spillway_tasks_abandoned_total{pool="pool",kind="stuck"} 1']);
  assert.deepEqual(pool.eventNames(), []);
});

test('a name is refused while it is taken, and a second undo leaves its next owner alone', async () => {
  const registry = new Registry();
  registerMetrics(makePool({ name: 'other' }), registry);
  const undo = registerMetrics(makePool(), registry);
  assert.throws(() => registerMetrics(makePool(), registry), /`name` to be new to this registry, got 'pool' again/);
  registerMetrics(makePool(), new Registry());
  undo();
  registerMetrics(makePool({ concurrency: 7 }), registry);
  undo();
  await assertLines(registry, ['spillway_concurrency_limit{pool="pool"} 7']);
});

test('the global registry is the default, and clearing it forgets the pools', async (t) => {
  t.after(() => register.clear());
  const undoCleared = registerMetrics(makePool());
  register.clear();
  registerMetrics(makePool());
  undoCleared();
  assert.deepEqual(await poolNames(register), ['pool']);
});

test('default labels, resetMetrics and merge work', async (t) => {
  const registry = await busyRegistry(t);
  registry.resetMetrics();
  const merged = Registry.merge([registry, new Registry()]);
  merged.setDefaultLabels({ zone: 'a' });
  await assertLines(merged, ['spillway_retries_total{pool="db",kind="read",zone="a"} 1']);
});

test('across a cluster, counts add up and the oldest wait is the longest', async (t) => {
  const worker = JSON.stringify(await (await busyRegistry(t)).getMetricsAsJSON());
  await assertLines(AggregatorRegistry.aggregate([JSON.parse(worker), JSON.parse(worker)]), [
    'spillway_tasks_running{pool="db"} 2',
    'spillway_oldest_wait_seconds{pool="db"} 3',
    'spillway_task_run_seconds_bucket{pool="db",kind="read",le="+Inf"} 4',
  ]);
});

test('bad arguments and a taken metric name are refused, and register nothing', () => {
  const registry = new Registry();
  assert.throws(() => registerMetrics({}, registry), { name: 'TypeError', message: /pool/ });
  assert.throws(() => registerMetrics(makePool(), null), /`registry` to be a prom-client Registry, got null/);
  const theirs = new Gauge({ name: 'spillway_task_run_seconds', help: 'Theirs.', registers: [registry] });
  assert.throws(() => registerMetrics(makePool(), registry), /leave the name spillway_task_run_seconds free/);
  assert.deepEqual(registry.getMetricsAsArray(), [theirs]);
});

test('the alerts, the dashboard and the manual name only metrics that exist, and the manual names them all', async (t) => {
  const registry = await busyRegistry(t);
  const namesIn = (text) => new Set(text.match(/\bspillway_\w+/g));
  const exported = namesIn(await registry.metrics());
  const [rules, dashboard, manual] = ['monitoring/alerts.yml', 'monitoring/dashboard.json', 'docs/operating.md'].map(
    (file) => namesIn(readFileSync(join(root, file), 'utf8')),
  );
  for (const name of [...rules, ...dashboard, ...manual]) assert.ok(exported.has(name), name);
  for (const { name } of registry.getMetricsAsArray()) assert.ok(manual.has(name), name);
});

test('quotas, cooldowns, the breaker, blockers and a shared limit are exported, and no key is', async (t) => {
  const registry = new Registry();
  const figures = await limitedPools(t, (pool) => registerMetrics(pool, registry));
  await assertLines(
    registry,
    figures.map(({ prometheus, labels, value }) => lineOf(prometheus, labels, value)),
  );
  const text = await registry.metrics();
  assert.doesNotMatch(text, /tenant/);
  assert.doesNotMatch(text, /^spillway_(breaker|shared)\w+\{pool="metered"/m);
});

test('across a cluster, what the workers share is not added up, and one without Redis shows', async (t) => {
  const registry = new Registry();
  const figures = await limitedPools(t, (pool) => registerMetrics(pool, registry));
  const json = JSON.stringify(await registry.getMetricsAsJSON());
  const [worker, cutOff] = [JSON.parse(json), JSON.parse(json)];
  cutOff.find(({ name }) => name === 'spillway_shared_available').values[0].value = 0;
  await assertLines(
    AggregatorRegistry.aggregate([worker, cutOff]),
    figures.map(({ prometheus, labels, value, inTwo = 2 * value }) => lineOf(prometheus, labels, inTwo)),
  );
});

const skip = !isRequired('promtool') && spawnSync('promtool', ['--version']).error && 'promtool is not on the PATH';
if (skip) console.warn(`WARNING: ${skip}, so the exposition and the alert rules go unchecked. .ci/run fetches it.`);

describe('promtool', { skip }, () => {
  function assertAccepts(args, input) {
    const { error, status, stdout, stderr } = spawnSync('promtool', args, { cwd: root, input, encoding: 'utf8' });
    assert.ifError(error);
    assert.equal(status, 0, stdout + stderr);
  }

  test('parses and lints the exposition, awkward names included', async (t) => {
    const registry = await busyRegistry(t);
    await awkwardPools((pool) => registerMetrics(pool, registry));
    assertAccepts(['check', 'metrics'], await registry.metrics());
  });

  test('does the same with quotas, a breaker and a shared limit', async (t) => {
    const registry = new Registry();
    await limitedPools(t, (pool) => registerMetrics(pool, registry));
    assertAccepts(['check', 'metrics'], await registry.metrics());
  });

  test('passes the alert rules and their unit tests', () => {
    assertAccepts(['check', 'rules', 'monitoring/alerts.yml']);
    assertAccepts(['test', 'rules', '__test__/monitoring/alerts.test.yml']);
  });
});
