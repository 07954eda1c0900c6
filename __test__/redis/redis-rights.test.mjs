import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { startCluster } from '../support/cluster.mjs';
import { assertNotified, assertWorks } from '../support/connecting.mjs';
import { fleetOn, redisSuite } from '../support/fleet.mjs';
import { readPage } from '../support/manual.mjs';
import { range } from '../support/pools.mjs';
import { startRedis } from '../support/redis.mjs';
import { eventually } from '../support/replication.mjs';
import { startSentinel } from '../support/sentinel.mjs';

/** Users were made with this line, so it must stay enough. */
const RELEASED_RIGHTS =
  'ACL SETUSER spillway on >PASSWORD ~spillway:* &spillway:* +select +evalsha +script|load +subscribe +publish ' +
  '+pubsub|numsub +time +pexpireat +hget +hmget +hgetall +hset +hdel +zadd +zcard +zrange +zrem +zremrangebyscore +zscore';

const aclLines = (page) => readPage(page).match(/^ACL SETUSER .*/gm);
const [BASIC_RIGHTS, UNSUBSCRIBE_RIGHT, CLUSTER_RIGHTS, SENTINEL_RIGHTS] = aclLines('docs/redis.md');

async function grant(servers, ...lines) {
  for (const server of servers) for (const line of lines) await server.command(...line.split(' '));
}
const asUser = (url) => url.replace('//', '//spillway:PASSWORD@');
const twoMembers = (fleet) => [20_000, 20_001].map((lease) => fleet.join({ lease }));

/** The crate names itself with CLIENT SETINFO, and does not mind a refusal. */
async function assertNothingRefused(servers) {
  const log = (await Promise.all(servers.map((server) => server.command('ACL', 'LOG', 100)))).flat();
  const refused = log.map((entry) => entry[entry.indexOf('object') + 1]);
  assert.deepEqual(
    refused.filter((object) => object !== 'client|setinfo'),
    [],
  );
}

describe('a user with the rights of the first release', redisSuite, () => {
  const layouts = {
    'a plain server': () => startRedis(),
    'a cluster of one shard': () => startCluster({ shards: 1 }),
    'a cluster of three': () => startCluster(),
  };
  for (const [layout, start] of Object.entries(layouts)) {
    test(`works on ${layout}, and the channels that it may not leave do not pile up`, async (t) => {
      const redis = await start();
      const fleet = fleetOn(t, redis, { url: asUser(redis.url), rate: { limit: 1000, interval: 1000 } });
      await grant(redis.nodes ?? [redis], RELEASED_RIGHTS);
      const members = twoMembers(fleet);
      for (const index of range(150)) {
        const { limit } = fleet.join({ lease: 30_000 + index });
        await limit.stats();
        await limit.close();
      }
      assert.ok((await redis.command('PUBSUB', 'CHANNELS')).length < 110);
      await assertNotified(fleet, members);
      assert.deepEqual(
        members.flatMap(({ errors }) => errors),
        [],
      );
    });
  }
});

describe("a user with the manual's rights is refused nothing", redisSuite, () => {
  test('on a plain server', async (t) => {
    const redis = await startRedis();
    const fleet = fleetOn(t, redis, { url: asUser(redis.url) });
    await grant([redis], BASIC_RIGHTS, UNSUBSCRIBE_RIGHT);
    const members = twoMembers(fleet);
    await assertNotified(fleet, members);
    await members[0].limit.close();
    await eventually(async () => (await redis.command('PUBSUB', 'CHANNELS')).length === 1);
    await assertNothingRefused([redis]);
  });

  test('on a cluster, through a resharding', async (t) => {
    const cluster = await startCluster();
    const fleet = fleetOn(t, cluster, { url: asUser(cluster.url) });
    await grant(cluster.nodes, BASIC_RIGHTS, CLUSTER_RIGHTS);
    const members = twoMembers(fleet);
    await assertWorks(members[0]);
    const finish = await cluster.beginResharding();
    const stats = members[0].limit.stats();
    const wasAsked = async (node) => (await node.command('INFO', 'commandstats')).includes('cmdstat_asking');
    await eventually(async () => (await Promise.all(cluster.nodes.map(wasAsked))).some(Boolean));
    await finish();
    await stats;
    await assertNotified(fleet, members);
    await assertNothingRefused(cluster.nodes);
  });

  test('on Sentinels', async (t) => {
    const group = await startSentinel({ count: 1, downAfter: 30_000 });
    const sentinel = { ...group.sentinel, username: 'spillway', password: 'PASSWORD' };
    const fleet = fleetOn(t, group, { url: group.url.map(asUser), sentinel });
    await grant(group.servers, BASIC_RIGHTS);
    await grant(group.sentinels, SENTINEL_RIGHTS);
    await assertNotified(fleet, twoMembers(fleet));
    await assertNothingRefused([...group.servers, ...group.sentinels]);
  });
});
