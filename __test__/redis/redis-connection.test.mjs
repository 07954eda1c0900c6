import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { inspect } from 'node:util';
import { redisLimit } from 'spillway';
import { makeCertificate } from '../support/certificate.mjs';
import { runInChild } from '../support/child.mjs';
import { assertWorks, scratchFolder } from '../support/connecting.mjs';
import { called, redisSuite, startFleet } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { AWKWARD_NAMES } from '../support/exported.mjs';
import { hold } from '../support/pools.mjs';
import { freePort } from '../support/ports.mjs';
import { untilStats } from '../support/shared.mjs';

// It needs escaping in a URL, and each form has the same telltale word.
const PASSWORD = 'p@ss/telltale:%1';
const assertNoPassword = (value) => assert.doesNotMatch(inspect(value, { showHidden: true, depth: 9 }), /telltale/);
const urlWith = ({ port }, user, password = PASSWORD) =>
  `redis://${user}:${encodeURIComponent(password)}@127.0.0.1:${port}`;

/** Reported as an outage with this cause, in the event and by `stats` and `update`. */
async function assertRefused({ limit, errors, becomes }, cause) {
  await becomes('unavailable');
  const rejections = await Promise.allSettled([limit.stats(), limit.update({ concurrency: 2 })]);
  for (const error of [errors[0], ...rejections.map(({ reason }) => reason)]) {
    assert.match(error.message, cause);
    assertNoPassword(error);
  }
  assertNoPassword(limit);
}

describe('TLS', redisSuite, () => {
  async function tlsFleet(t, address) {
    const tls = await makeCertificate(await scratchFolder(t), address);
    const fleet = await startFleet(t, {}, { tls });
    return { fleet, ca: tls.ca, url: `rediss://127.0.0.1:${fleet.redis.tlsPort}` };
  }

  test('trusts `ca`, and no other authority', async (t) => {
    const { fleet, url, ca } = await tlsFleet(t, '127.0.0.1');
    const stranger = await makeCertificate(await scratchFolder(t), '127.0.0.1');
    await assertRefused(fleet.join({ url }), /certificate/i);
    await assertRefused(fleet.join({ url, ca: stranger.ca }), /certificate/i);
    assert.deepEqual(await fleet.keys(), []);
    await assertWorks(fleet.join({ url, ca }));
    await assertWorks(fleet.join({ url, ca: stranger.ca + ca }));
  });

  test('refuses a certificate for another address', async (t) => {
    const { fleet, url, ca } = await tlsFleet(t, '127.0.0.2');
    await assertRefused(fleet.join({ url, ca }), /certificate not valid for name/i);
  });
});

describe('credentials and database', redisSuite, () => {
  test('a password alone; a wrong or missing one is named and not shown', async (t) => {
    const fleet = await startFleet(t, {}, { requirepass: 'right' });
    await assertRefused(fleet.join({ url: urlWith(fleet.redis, '') }), /password|auth/i);
    await assertRefused(fleet.join(), /password|auth/i);
    await assertWorks(fleet.join({ url: urlWith(fleet.redis, '', 'right') }));
  });

  test("an ACL user needs only spillway's keys and channels", async (t) => {
    const fleet = await startFleet(t, {}, { requirepass: 'admin' });
    const allow = (user, ...rules) =>
      fleet.redis.command('ACL', 'SETUSER', user, 'on', `>${PASSWORD}`, '+@all', '-@dangerous', ...rules);
    await allow('app', '~spillway:*', '&spillway:*');
    await allow('keyless', '&spillway:*');
    await allow('deaf', '~spillway:*');
    const url = urlWith(fleet.redis, 'app');
    const holder = fleet.startProcess({ url });
    await holder.ask('hold');
    const task = hold(fleet.join({ url }).pool);
    await fleet.untilInLine(1);
    await holder.ask('finish');
    await called(task);
    await assertRefused(fleet.join({ url: urlWith(fleet.redis, 'keyless') }), /permission/i);
    await assertRefused(fleet.join({ url: urlWith(fleet.redis, 'deaf') }), /permission/i);
  });

  test('a server that repeats the password in its error does not get it shown', async (t) => {
    const fleet = await startFleet(t, {}, { 'rename-command': ['HELLO', 'GREET'] });
    await assertRefused(fleet.join({ url: urlWith(fleet.redis, 'app') }), /HELLO|RESP3/);
    await assertRefused(fleet.join({ url: urlWith(fleet.redis, 'app', PASSWORD.repeat(20)) }), /HELLO|RESP3/);
  });

  test('with no listener an outage is a process warning', async (t) => {
    const fleet = await startFleet(t, {}, { requirepass: 'other' });
    const { stderr } = await runInChild(
      ({ redisLimit }, options) =>
        redisLimit('db', options)
          .stats()
          .catch(() => {}),
      fleet.optionsWith({ url: urlWith(fleet.redis, '') }),
    );
    assert.match(stderr, /Warning: Redis at 127\.0\.0\.1:\d+ is unavailable/);
    assertNoPassword(stderr);
  });

  test('each database has its own limit', async (t) => {
    const fleet = await startFleet(t);
    await fleet.join({ url: `${fleet.redis.url}/3` }).pool.acquire();
    assert.deepEqual((await fleet.redis.command('INFO', 'keyspace')).match(/^db\d+/gm), ['db3']);
    await assertWorks(fleet.join());
    await assertRefused(fleet.join({ url: `${fleet.redis.url}/99` }), /database|DB index/i);
  });
});

describe('the stored layout', redisSuite, () => {
  test('has version 2, and another is refused and left untouched', async (t) => {
    const fleet = await startFleet(t);
    const { redis, key } = fleet;
    await redis.command('HSET', key('state'), 'version', '3');
    const member = fleet.join();
    const task = hold(member.pool);
    await assertRefused(member, /layout version 3\b.*version 2\b/);
    assert.equal(task.calls, 0);
    assert.deepEqual(await fleet.keys(), [key('state')]);
    assert.deepEqual(await redis.command('HGETALL', key('state')), ['version', '3']);
    assert.equal(await redis.command('PTTL', key('state')), -1);

    await redis.command('DEL', key('state'));
    await called(task);
    assert.equal(await redis.command('HGET', key('state'), 'version'), '2');
  });

  test('any name is a limit of its own, with all its keys in one hash slot', async (t) => {
    // A cluster node refuses a script whose keys are in different slots.
    const cluster = { 'cluster-enabled': 'yes', 'cluster-port': await freePort(), dir: await scratchFolder(t) };
    const fleet = await startFleet(t, { rate: { limit: 1, interval: 60_000 } }, cluster);
    await fleet.redis.command('CLUSTER', 'ADDSLOTSRANGE', 0, 16383);
    await until(async () => (await fleet.redis.command('CLUSTER', 'INFO')).includes('cluster_state:ok'));
    const names = [
      ...AWKWARD_NAMES.filter(Boolean),
      '}',
      '%7D',
      '{}',
      'a',
      'a}:state',
      '*',
      'a\r\nPING\r\n',
      'a\0',
      "']] --",
      'x'.repeat(5000),
    ];
    for (const name of names) {
      const member = fleet.join({ name });
      await assertWorks(member);
      assert.equal(member.limit.name, name);
      await untilStats(member.limit, { members: 1 });
    }
    const states = (await fleet.keys()).filter((key) => key.endsWith('}:state'));
    const escaped = names.map((name) => `spillway:{${name.replace(/[%{}]/g, encodeURIComponent)}}:state`);
    assert.deepEqual(states, escaped.sort());
  });
});

describe('bad input', redisSuite, () => {
  const BAD = {
    concurrency: [undefined, 0, -1, 1.5, NaN, '5', null],
    fallbackConcurrency: [undefined, -1, 1.5, NaN, '5', null],
    lease: [0, 99, -1, NaN, '5000', null],
    rate: [5, {}, { limit: 0, interval: 1 }],
    url: [undefined, null, 6379, '', 'redis://'],
    ca: [5, '', '/path/to/ca.pem'],
    leese: [1000],
  };

  test('throws an error that names the option', async (t) => {
    const fleet = await startFleet(t);
    for (const [option, values] of Object.entries(BAD)) {
      for (const value of values) {
        assert.throws(() => fleet.join({ [option]: value }), new RegExp(option), `${option}: ${inspect(value)}`);
      }
    }
    for (const name of ['', 5, null]) assert.throws(() => fleet.join({ name }), /name/);
    assert.throws(() => redisLimit('db'), /options/);
    assert.deepEqual(await fleet.keys(), []);
    const { limit } = fleet.join();
    for (const options of [{ concurrency: 0 }, { rate: 5 }, { lease: 500 }]) {
      await assert.rejects(limit.update(options), new RegExp(Object.keys(options)[0]));
    }
  });

  test('never has the password quoted back', async (t) => {
    const fleet = await startFleet(t);
    const url = urlWith(fleet.redis, 'app');
    const secure = url.replace('redis:', 'rediss:');
    const brokenPem = '-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n';
    const calls = [
      () => redisLimit('db', url),
      ...[
        { url: url.replace('redis:', 'http:') },
        { url: url.replace('redis://', '') },
        { url: `${url}999999` },
        { url: `${url}/first` },
        { url: new URL(url) },
        { url: [[url]] },
        { url: [url, secure] },
        { url: `${url}?db=first` },
        { url, ca: brokenPem },
        { url: secure, ca: brokenPem },
      ].map((options) => () => fleet.join(options)),
    ];
    for (const call of calls) {
      assert.throws(call, (error) => {
        assert.match(error.message, /`(url|ca|options)`/);
        assertNoPassword(error);
        return true;
      });
    }
  });
});
