import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { isDeepStrictEqual } from 'node:util';
import { diag, DiagLogLevel, metrics } from '@opentelemetry/api';
import { AggregationTemporality, DataPointType, MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { registerMetrics } from 'spillway/opentelemetry';
import { virtualClock } from '../support/clock.mjs';
import { abandonOne, AWKWARD_NAMES, awkwardPools, limitedPools, manyPools, workload } from '../support/exported.mjs';
import { makePool } from '../support/pools.mjs';
import { settle } from '../support/turns.mjs';

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

/** The real SDK. Any warning from it, such as for a bad name or a clash of instruments, fails the test. */
function makeSdk(t, temporality = AggregationTemporality.CUMULATIVE) {
  const complaints = [];
  const complain = (message) => complaints.push(message);
  diag.setLogger({ warn: complain, error: complain }, DiagLogLevel.WARN);
  t.after(() => diag.disable());
  const reader = new Reader({ aggregationTemporalitySelector: () => temporality });
  const provider = new MeterProvider({ readers: [reader] });

  async function collect() {
    await settle();
    const { resourceMetrics, errors } = await reader.collect();
    assert.deepEqual([...errors, ...complaints], []);
    const all = resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
    const metric = (name) => all.find(({ descriptor }) => descriptor.name === `spillway.${name}`);
    const value = (name, pool, kind, outcome) =>
      metric(name)?.dataPoints.find(
        ({ attributes }) =>
          attributes['spillway.pool.name'] === pool &&
          attributes['spillway.task.kind'] === kind &&
          attributes['spillway.task.outcome'] === outcome,
      )?.value;
    return { all, metric, value };
  }
  return { provider, meter: provider.getMeter('test'), collect };
}

async function collectBusy(t) {
  const clock = virtualClock(t);
  const { meter, collect } = makeSdk(t);
  const pool = makePool({ name: 'db', maxQueue: 1 });
  registerMetrics(pool, meter);
  await workload(pool, clock);
  // Reading twice must count nothing twice.
  await collect();
  return collect();
}

test('the SDK reads back gauges and counters', async (t) => {
  const { value, metric } = await collectBusy(t);
  for (const name of ['concurrency.limit', 'queue.limit', 'task.running', 'task.queued']) {
    assert.deepEqual([name, value(name, 'db'), metric(name).isMonotonic], [name, 1, false]);
  }
  assert.equal(value('queue.oldest_wait', 'db'), 3);
  assert.equal(metric('queue.oldest_wait').dataPointType, DataPointType.GAUGE);
  assert.equal(value('task.submitted', 'db', 'read'), 3);
  assert.equal(value('task.submitted', 'db', 'write'), 2);
  assert.equal(value('task.retries', 'db', 'read'), 1);
  assert.deepEqual(
    ['fulfilled', 'failed', 'refused', 'timedOut', 'submitted'].map((end) => value('task.settled', 'db', 'read', end)),
    [1, 1, 1, 0, undefined],
  );
  assert.equal(metric('task.settled').isMonotonic, true);
});

test('histograms are in seconds, with buckets to match, and leave out tasks that never started', async (t) => {
  const { value, metric } = await collectBusy(t);
  for (const [name, expected] of [
    ['task.wait.duration', { count: 2, sum: 2, min: 0, max: 2 }],
    ['task.run.duration', { count: 2, sum: 2.5, min: 0.5, max: 2 }],
  ]) {
    const { buckets, ...summary } = value(name, 'db', 'read');
    assert.deepEqual(summary, expected);
    assert.equal(metric(name).descriptor.unit, 's');
    assert.ok(buckets.boundaries.some((bound) => bound > 0 && bound < 0.01));
  }
});

test('the manual names every instrument', async (t) => {
  const manual = readFileSync(new URL('../../docs/operating.md', import.meta.url), 'utf8');
  const { meter, collect } = makeSdk(t);
  await limitedPools(t, (pool) => registerMetrics(pool, meter));
  const { all } = await collect();
  assert.equal(all.length, 27);
  for (const { descriptor } of all) assert.ok(manual.includes(`\`${descriptor.name}\``), descriptor.name);
});

test('counters include what came before registration, abandoned tasks too', async (t) => {
  const { meter, collect } = makeSdk(t);
  const pool = makePool({ abortGrace: 0 });
  t.mock.method(process, 'emitWarning', () => {});
  await abandonOne(pool, virtualClock(t));
  registerMetrics(pool, meter);
  assert.equal((await collect()).value('task.abandoned', 'pool', 'stuck'), 1);
});

test('pools share a meter, and names stay text', async (t) => {
  const { meter, collect } = makeSdk(t);
  await awkwardPools((pool) => registerMetrics(pool, meter));
  const { value } = await collect();
  for (const name of AWKWARD_NAMES) {
    assert.equal(value('task.settled', name, name, 'fulfilled'), 1);
    assert.equal(value('task.run.duration', name, name).count, 1);
  }
});

test('histograms keep to the bounded set of kinds', async (t) => {
  const { meter, collect } = makeSdk(t);
  const pool = makePool();
  registerMetrics(pool, meter);
  for (let n = 0; n < 300; n++) await pool.run(() => {}, { kind: `kind ${n}` });
  const { value } = await collect();
  assert.ok(value('task.submitted', 'pool', 'other') >= 200);
  assert.equal(value('task.run.duration', 'pool', 'other').count, value('task.submitted', 'pool', 'other'));
});

test('a limit of Infinity is left out, and does not spoil a later one', async (t) => {
  const { meter, collect } = makeSdk(t);
  const pool = makePool({ maxQueue: Infinity });
  registerMetrics(pool, meter);
  assert.equal((await collect()).value('queue.limit', 'pool'), undefined);
  pool.maxQueue = 5;
  assert.equal((await collect()).value('queue.limit', 'pool'), 5);
});

test('undo stops one pool and leaves the other', async (t) => {
  const { meter, collect } = makeSdk(t, AggregationTemporality.DELTA);
  const pools = ['a', 'b'].map((name) => makePool({ name }));
  const [undoA] = pools.map((pool) => registerMetrics(pool, meter));
  undoA();
  for (const pool of pools) await pool.run(() => {});
  const { all, value } = await collect();
  const named = all.flatMap(({ dataPoints }) => dataPoints.map(({ attributes }) => attributes['spillway.pool.name']));
  assert.deepEqual(new Set(named), new Set(['b']));
  assert.equal(value('task.submitted', 'b', 'default'), 1);
  assert.deepEqual(pools[0].eventNames(), []);
});

test('a name is refused while it is taken, and a second undo leaves its next owner alone', async (t) => {
  const { provider, meter, collect } = makeSdk(t);
  const undo = registerMetrics(makePool(), meter);
  const second = makePool({ concurrency: 7 });
  assert.throws(() => registerMetrics(second, meter), /`name` to be new to this meter, got 'pool' again/);
  assert.deepEqual(second.eventNames(), []);
  registerMetrics(second, provider.getMeter('another'))();
  undo();
  registerMetrics(second, meter);
  undo();
  assert.throws(() => registerMetrics(makePool(), meter), /'pool' again/);
  assert.equal((await collect()).value('concurrency.limit', 'pool'), 7);
});

test('the default meter comes from the global provider', async (t) => {
  const { provider, collect } = makeSdk(t);
  metrics.setGlobalMeterProvider(provider);
  t.after(() => metrics.disable());
  registerMetrics(makePool({ concurrency: 3 }));
  assert.equal((await collect()).value('concurrency.limit', 'pool'), 3);
});

test('bad arguments are refused', () => {
  assert.throws(() => registerMetrics({}), { name: 'TypeError', message: /pool/ });
  assert.throws(() => registerMetrics(makePool(), new MeterProvider()), /`meter` to be an OpenTelemetry Meter, got/);
});

test('quotas, cooldowns, the breaker, blockers and a shared limit are exported, and no key is', async (t) => {
  const { meter, collect } = makeSdk(t);
  const figures = await limitedPools(t, (pool) => registerMetrics(pool, meter));
  const { all, metric } = await collect();
  const names = {
    pool: 'pool.name',
    kind: 'task.kind',
    blocker: 'blocker',
    quota: 'quota.name',
    state: 'breaker.state',
    shared: 'shared.name',
  };
  for (const { opentelemetry, labels, value } of figures) {
    const attributes = Object.fromEntries(
      Object.entries(labels).map(([label, text]) => [`spillway.${names[label]}`, text]),
    );
    const point = metric(opentelemetry).dataPoints.find((each) => isDeepStrictEqual(each.attributes, attributes));
    assert.equal(point?.value, value, opentelemetry);
  }
  assert.doesNotMatch(JSON.stringify(all), /tenant/);
  for (const name of ['concurrency.limit', 'available', 'quota.limit', 'quota.used']) {
    assert.equal(metric(`shared.${name}`).dataPointType, DataPointType.GAUGE, `A backend would add up ${name}`);
  }
});

test('without an SDK, pools of one name on two meters do not clash, and nothing listens', () => {
  const pools = [makePool(), makePool()];
  const undos = pools.map((pool, index) => registerMetrics(pool, metrics.getMeter(`meter ${index}`)));
  assert.deepEqual(
    pools.flatMap((pool) => pool.eventNames()),
    [],
  );
  for (const undo of undos) undo();
});

test('a large collection reads each pool once, and only a few in one turn of the event loop', async (t) => {
  const { meter, collect } = makeSdk(t);
  const reads = await manyPools(12, (pool) => registerMetrics(pool, meter));
  const { value } = await collect();
  assert.equal(reads.total, 12);
  assert.ok(reads.mostInOneTurn <= 2, `${reads.mostInOneTurn} in one turn`);
  assert.equal(value('task.submitted', 'pool 11', 'kind 99'), 1);
});

test('a pool that cannot be read fails its own callback, and not those behind it', async () => {
  const reader = new Reader();
  const meter = new MeterProvider({ readers: [reader] }).getMeter('test');
  const [broken, fine] = ['broken', 'fine'].map((name) => makePool({ name }));
  for (const pool of [broken, fine]) registerMetrics(pool, meter);
  const error = new Error('broken');
  broken[Symbol.for('spillway.metrics')] = () => assert.fail(error);
  const { errors, resourceMetrics } = await reader.collect();
  assert.deepEqual(errors, [error]);
  assert.deepEqual(resourceMetrics.scopeMetrics[0].metrics[0].dataPoints[0].attributes, {
    'spillway.pool.name': 'fine',
  });
});
