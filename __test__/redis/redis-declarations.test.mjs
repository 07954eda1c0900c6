// Which members Redis takes to be alive, when it chooses between their declarations.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { caughtUp, HOUR, running } from '../support/both-kinds.mjs';
import { redisSuite, SHORT_LEASE, startFleet } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { untilStats } from '../support/shared.mjs';

async function startVersions(t, lease) {
  const fleet = await startFleet(t, { concurrency: 5 });
  const staying = await fleet.joinByProxy();
  await running(staying.pool);
  const newer = fleet.startProcess({ concurrency: 20, lease });
  await newer.ask('stats');
  async function assertNewerInForce() {
    await caughtUp(staying);
    assert.equal((await staying.limit.stats()).concurrency, 20);
  }
  return { fleet, staying, newer, assertNewerInForce };
}

describe('the newest declaration', redisSuite, () => {
  test('holds while its member rests, and gives way when that is killed', async (t) => {
    const { fleet, staying, newer, assertNewerInForce } = await startVersions(t, SHORT_LEASE);
    await until(async () => (await fleet.redis.command('ZCARD', fleet.key('resting'))) === 1);
    await assertNewerInForce();
    await newer.kill();
    await untilStats(staying.limit, { concurrency: 5 });
  });

  test('holds while the lease of its killed member lasts', async (t) => {
    const { newer, assertNewerInForce } = await startVersions(t, HOUR);
    await newer.ask('hold');
    await newer.kill();
    await assertNewerInForce();
  });
});
