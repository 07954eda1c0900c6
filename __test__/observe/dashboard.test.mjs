import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { after, before, describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { readPage } from '../support/manual.mjs';
import { range } from '../support/pools.mjs';
import { needsPrometheus, startPrometheus } from '../support/prometheus.mjs';
import { needsRedis, startRedis } from '../support/redis.mjs';

const dashboard = JSON.parse(readPage('monitoring/dashboard.json'));
const panels = dashboard.panels.filter(({ type }) => type !== 'row');
const panelNamed = (name) => panels.find(({ title }) => title === name);

/** As Grafana fills them in. */
const withVariables = (expr, pool = '.*') =>
  expr.replaceAll('$job', 'app').replaceAll('$pool', pool).replaceAll('$__rate_interval', '1m');

test('every panel uses the chosen data source, job and pool, and has an id and a place of its own', () => {
  assert.deepEqual(
    dashboard.templating.list.map(({ name }) => name),
    ['datasource', 'job', 'pool'],
  );
  for (const { title, datasource, targets } of panels) {
    for (const source of [datasource, ...targets.map((target) => target.datasource)]) {
      assert.deepEqual(source, { type: 'prometheus', uid: '${datasource}' }, title);
    }
    for (const { expr } of targets) assert.ok(expr.includes('job=~"$job", pool=~"$pool"'), title);
  }
  assert.equal(new Set(dashboard.panels.map(({ id }) => id)).size, dashboard.panels.length);
  const cells = dashboard.panels.flatMap(({ gridPos: { x, y, w, h } }) =>
    range(w * h).map((cell) => `${x + (cell % w)} ${y + Math.floor(cell / w)}`),
  );
  assert.equal(new Set(cells).size, cells.length);
});

// Grafana shows `noValue` in the place of the value, so a panel that hides values stays blank.
test('no panel that hides its values relies on `noValue`', () => {
  for (const { title, options, fieldConfig } of panels) {
    if (['name', 'none'].includes(options.textMode)) assert.doesNotMatch(JSON.stringify(fieldConfig), /noValue/, title);
  }
});

test('the manual names every alert', () => {
  const alerts = readPage('monitoring/alerts.yml').match(/(?<=alert: )\w+/g);
  assert.deepEqual(readPage('docs/operating.md').match(/(?<=^\| `)Spillway\w+/gm), alerts);
});

describe(
  'a Prometheus that scrapes three replicas under load',
  { skip: needsPrometheus.skip || needsRedis.skip },
  () => {
    const replicas = [];
    let redis;
    let prometheus;
    let giveUp;

    before(async () => {
      redis = await startRedis();
      replicas.push(...range(3).map(() => fork(new URL('../monitoring/replica.mjs', import.meta.url), [redis.url])));
      giveUp = AbortSignal.timeout(50_000);
      const ports = replicas.map(async (replica) => (await once(replica, 'message', { signal: giveUp }))[0]);
      prometheus = await startPrometheus(await Promise.all(ports));
    });
    after(async () => {
      for (const replica of replicas) replica.kill();
      await Promise.all([prometheus?.stop(), redis?.stop()]);
    });

    /** Asks until `check` passes. A query that Prometheus refuses fails at once. */
    async function untilSeries(query, check) {
      for (;;) {
        const series = await prometheus.query(query);
        try {
          return check(series);
        } catch (error) {
          if (giveUp.aborted) throw error;
        }
        await sleep(100);
      }
    }
    const untilValues = (query, expected) =>
      untilSeries(query, (series) =>
        assert.deepEqual(
          series.map(({ value }) => value),
          expected,
          query,
        ),
      );
    const queryOf = (title, pool) => withVariables(panelNamed(title).targets[0].expr, pool);

    test('every query of every panel has data, with the labels that its legend names', async () => {
      for (const { title, targets } of panels) {
        for (const { expr, legendFormat } of targets) {
          await untilSeries(withVariables(expr), (series) => {
            assert.ok(
              series.some(({ value }) => Number.isFinite(value)),
              `${title}: ${expr}`,
            );
            for (const label of legendFormat.match(/(?<=\{\{)\w+/g))
              assert.ok(label in series[0], `${title}: ${label}`);
          });
        }
      }
    });

    test('the variables have values', async () => {
      for (const { query } of dashboard.templating.list.slice(1)) {
        const [, selector, label] = /^label_values\((.*), (\w+)\)$/.exec(query);
        await untilSeries(withVariables(selector), (series) => assert.ok(series[0][label]));
      }
    });

    test('it tells idle from busy from choking, and on what', async () => {
      const byPool = (series, read) => Object.fromEntries(series.map((each) => [each.pool, read(each)]));
      const { options } = panelNamed('State').fieldConfig.defaults.mappings[0];
      await untilSeries(queryOf('State'), (series) =>
        assert.deepEqual(
          byPool(series, ({ value }) => options[value].text),
          {
            idle: 'Idle',
            busy: 'Busy',
            queueing: 'Queueing',
            metered: 'Choking',
            broken: 'Choking',
            gateway: 'Choking',
          },
        ),
      );
      await untilSeries(queryOf('Held back by'), (series) =>
        assert.deepEqual(
          byPool(series, ({ blocker }) => blocker),
          {
            idle: 'nothing',
            busy: 'nothing',
            queueing: 'concurrency',
            metered: 'quota',
            broken: 'breaker',
            gateway: 'shared',
          },
        ),
      );
    });

    test("the manual's queries count 9 calls in flight where 27 slots are held, and each token once", async () => {
      const queries = readPage('docs/operating.md').match(/(?<=```promql\n)[^`]+/g);
      const documented = (metric) => queries.find((query) => query.includes(metric));
      await untilValues('sum(real_calls)', [9]);
      await untilValues('sum(spillway_tasks_running{pool="gateway"})', [27]);
      await untilSeries(documented('awaiting_permit'), (series) =>
        assert.equal(series.find(({ pool }) => pool === 'gateway').value, 9),
      );
      await untilValues(queryOf('Calls in flight', 'gateway'), [9]);
      await untilValues(queryOf('Shared slots', 'idle'), [9]);
      await untilValues(documented('shared_quota_used'), [90]);
      await untilValues(queryOf('Shared quota used'), [0.9]);
    });

    test('it shows the replicas that lose Redis', async () => {
      await untilValues(queryOf('Replicas without Redis'), [0]);
      await redis.stop();
      await untilValues(queryOf('Replicas without Redis'), [3]);
    });
  },
);
