import assert from 'node:assert/strict';
import { generateKeyPairSync, X509Certificate } from 'node:crypto';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { makeCertificate, makeSelfSigned } from '../support/certificate.mjs';
import { runInChildWith } from '../support/child.mjs';
import { assertNoSecret, assertUnavailable, assertWorks, scratchFolder } from '../support/connecting.mjs';
import { redisSuite, startFleet } from '../support/fleet.mjs';
import { eventually } from '../support/replication.mjs';

const onLinux = { skip: process.platform !== 'linux' && "It names the system's store in SSL_CERT_FILE" };

const issue = async (t, host = '127.0.0.1') => makeCertificate(await scratchFolder(t), host);

async function tlsFleet(t, tls, settings) {
  const fleet = await startFleet(t, {}, { tls, ...settings });
  return { fleet, urlOf: (host = '127.0.0.1') => `rediss://${host}:${fleet.redis.tlsPort}` };
}

/** 'works', or why not, in a process with these variables and no certificates of the system's. */
async function outcomeWith(t, variables, options) {
  const missing = join(await scratchFolder(t), 'missing');
  const { stdout } = await runInChildWith(
    { NODE_EXTRA_CA_CERTS: '', SSL_CERT_FILE: missing, SSL_CERT_DIR: missing, ...variables },
    async ({ redisLimit }, options) => {
      const outcome = redisLimit('db', options)
        .on('unavailable', () => {})
        .stats();
      console.log(
        await outcome.then(
          () => 'works',
          ({ message }) => message,
        ),
      );
    },
    options,
  );
  return stdout;
}

describe('whom TLS trusts', redisSuite, () => {
  test('NODE_EXTRA_CA_CERTS, or `ca` alone if it is given, though the system has no store', async (t) => {
    const [tls, stranger] = [await issue(t), await issue(t)];
    const { fleet, urlOf } = await tlsFleet(t, tls);
    const outcome = (variables, ca) => outcomeWith(t, variables, fleet.optionsWith({ url: urlOf(), ca }));
    assert.equal(await outcome({ NODE_EXTRA_CA_CERTS: tls.caFile }), 'works');
    assert.equal(await outcome({}, tls.ca), 'works');
    assert.match(await outcome({ NODE_EXTRA_CA_CERTS: `${tls.caFile}.missing` }), /UnknownIssuer.*`ca`/);
    assert.match(await outcome({ NODE_EXTRA_CA_CERTS: tls.caFile }, stranger.ca), /invalid peer certificate.*`ca`/);
  });

  test("the system's store", onLinux, async (t) => {
    const tls = await issue(t);
    const { fleet, urlOf } = await tlsFleet(t, tls);
    assert.equal(await outcomeWith(t, { SSL_CERT_FILE: tls.caFile }, fleet.optionsWith({ url: urlOf() })), 'works');
  });

  test("Node's own roots, which are not loaded before they are needed", async (t) => {
    const tls = await issue(t);
    const { fleet, urlOf } = await tlsFleet(t, tls);
    const { stdout } = await runInChildWith(
      {},
      async ({ redisLimit }, plain, url, ca) => {
        await redisLimit('db', plain).stats();
        console.log(process.moduleLoadList.includes('NativeModule tls'));
        const { default: tls } = await import('node:tls');
        if (tls.setDefaultCACertificates) {
          tls.setDefaultCACertificates([ca]);
        } else {
          // The bundled roots cannot be changed.
          const { getBuiltinModule } = process;
          process.getBuiltinModule = (id) => (id === 'node:tls' ? { rootCertificates: [ca] } : getBuiltinModule(id));
        }
        await redisLimit('db', { ...plain, url }).stats();
      },
      fleet.optionsWith(),
      urlOf(),
      tls.ca,
    );
    assert.equal(stdout, 'false');
  });

  test('a self-signed certificate given as `ca`, for the hosts that it lists', async (t) => {
    const selfSigned = async () => makeSelfSigned(await scratchFolder(t), 'localhost', 'IP:127.0.0.1,DNS:other.test');
    const [tls, twin] = [await selfSigned(), await selfSigned()];
    const { fleet, urlOf } = await tlsFleet(t, tls);
    await assertWorks(fleet.join({ url: urlOf(), ca: tls.ca }));
    await assertUnavailable(fleet.join({ url: urlOf('localhost'), ca: tls.ca }), /not valid for name.*`url`/);
    await assertUnavailable(fleet.join({ url: urlOf(), ca: twin.ca }), /invalid peer certificate/);
    await assertUnavailable(fleet.join({ url: urlOf() }), /invalid peer certificate/);
  });

  test('one that lists none, for its common name', async (t) => {
    for (const [name, check] of [
      ['localhost', assertWorks],
      ['other.test', (member) => assertUnavailable(member, /not valid for name/)],
    ]) {
      const tls = await makeSelfSigned(await scratchFolder(t), name);
      const { fleet, urlOf } = await tlsFleet(t, tls);
      await check(fleet.join({ url: urlOf('localhost'), ca: tls.ca }));
      await assertUnavailable(fleet.join({ url: urlOf(), ca: tls.ca }), /not valid for name/);
    }
  });

  test('but not one that has expired', async (t) => {
    const tls = await makeSelfSigned(await scratchFolder(t), 'localhost', 'IP:127.0.0.1', { expired: true });
    await eventually(() => Date.now() > Date.parse(new X509Certificate(tls.cert).validTo) + 1000);
    const { fleet, urlOf } = await tlsFleet(t, tls);
    await assertUnavailable(fleet.join({ url: urlOf(), ca: tls.ca }), /expired/i);
  });

  test('anyone, with `rejectUnauthorized: false` or #insecure', async (t) => {
    const { fleet, urlOf } = await tlsFleet(t, await issue(t, 'other.test'));
    await assertWorks(fleet.join({ url: urlOf(), tls: { rejectUnauthorized: false } }));
    const url = `${urlOf()}/#insecure`;
    await assertWorks(fleet.join({ url }));
    await assertUnavailable(fleet.join({ url, tls: { rejectUnauthorized: true } }), /invalid peer certificate/);
  });
});

describe('TLS settings', redisSuite, () => {
  test('a client certificate is sent, and its lack is named', async (t) => {
    const [tls, client] = [await issue(t), await issue(t)];
    const { fleet, urlOf } = await tlsFleet(t, tls, { 'tls-auth-clients': 'yes', 'tls-ca-cert-file': client.caFile });
    const joinAs = ({ cert, key }) => fleet.join({ url: urlOf(), ca: tls.ca, tls: { cert, key } });
    await assertWorks(joinAs(client));
    await assertUnavailable(joinAs({}), /client certificate.*`tls\.cert`/);
    await assertUnavailable(joinAs(tls), /client certificate.*`tls\.cert`/);
  });

  test('a URL can ask for TLS in several ways, and never gets plain text then', async (t) => {
    const tls = await issue(t);
    const { fleet } = await tlsFleet(t, tls);
    const { port, tlsPort } = fleet.redis;
    for (const form of ['valkeys://HOST', 'redis://HOST?tls=true', 'valkey://HOST/?ssl=1']) {
      await assertWorks(fleet.join({ url: form.replace('HOST', `127.0.0.1:${tlsPort}`), ca: tls.ca }));
    }
    await assertUnavailable(fleet.join({ url: `redis://127.0.0.1:${port}?tls=true` }), /TLS/);
    await assertUnavailable(fleet.join({ url: `redis://127.0.0.1:${tlsPort}` }), /expects TLS, `url`/);
  });

  test('one that can never work throws an error that names it', async (t) => {
    const [tls, other] = [await issue(t), await issue(t)];
    const { fleet, urlOf } = await tlsFleet(t, tls);
    const { cert, key } = tls;
    const pem = (label, body) => `-----BEGIN ${label}-----\n${body}\n-----END ${label}-----\n`;
    const { privateKey } = generateKeyPairSync('ed25519');
    const encrypted = privateKey.export({
      type: 'pkcs8',
      format: 'pem',
      cipher: 'aes-128-cbc',
      passphrase: 'telltale',
    });
    const bad = [
      ['`url`.*since `tls`', { url: fleet.redis.url, tls: {} }],
      ['`tls`', { tls: true }],
      ['`tls`', { tls: null }],
      ['`tls`', { tls: key }],
      ['`tls`.*`servername`', { tls: { servername: 'db' } }],
      ['`tls.rejectUnauthorized`', { tls: { rejectUnauthorized: 'false' } }],
      ['`tls.cert` to be', { tls: { key } }],
      ['`tls.key` to be', { tls: { cert } }],
      ['`tls.cert` to be', { tls: { cert: key, key: cert } }],
      ['`tls.cert` to be', { tls: { cert: pem('CERTIFICATE', '!'), key } }],
      ['`tls.key` to be.*bytes', { tls: { cert, key: Buffer.from(key) } }],
      ['`tls.key` to be', { tls: { cert, key: pem('PRIVATE KEY', 'telltale') } }],
      ['`tls.key` to be.*not encrypted', { tls: { cert, key: encrypted } }],
      ['`tls.key` to be.*another key', { tls: { cert, key: other.key } }],
      ['`ca`', { ca: key }],
      ['`ca`', { ca: pem('CERTIFICATE', 'telltale') }],
    ];
    for (const [expected, options] of bad) {
      assert.throws(
        () => fleet.join({ url: urlOf(), ...options }),
        (error) => (assertNoSecret(error), assert.match(error.message, new RegExp(expected)), true),
      );
    }
  });
});
