// Releases copies of the checkout to a registry of its own. This machine's binary is real; the others are stand-ins.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import {
  copyFileSync,
  cpSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { after, describe, test } from 'node:test';
import { promisify } from 'node:util';
import { root } from '../commands.mjs';
import { main, platforms, tarballName } from './packages.mjs';
import { startRegistry } from './registry.mjs';

const GITHUB = { GITHUB_SERVER_URL: 'https://example.com', GITHUB_REPOSITORY: 'owner/name', GITHUB_REF_TYPE: 'tag' };
const NAMES = [...platforms, main].map(({ name }) => name);
const local = platforms.find((platform) => existsSync(join(root, platform.main)));

const scratch = realpathSync(mkdtempSync(join(tmpdir(), 'spillway-rehearsal-')));
after(() => rmSync(scratch, { recursive: true }));
const makeFolder = () => mkdtempSync(join(scratch, 'folder-'));

function setVersion(folder, version) {
  const file = join(folder, 'package.json');
  writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, 'utf8')), version }));
}

/** A copy of the checkout at `version`, with every binary in place, and an empty registry. */
async function prepare(t, version) {
  const registry = await startRegistry();
  t.after(registry.stop);
  const home = makeFolder();
  writeFileSync(join(home, '.npmrc'), `//${registry.host}/:_authToken=rehearsal\nupdate-notifier=false\n`);
  // Nothing else is inherited, so that npm has no real registry or login to use.
  const env = { PATH: process.env.PATH, HOME: home, npm_config_registry: `http://${registry.host}/` };

  const checkout = makeFolder();
  const filter = (path) => !/^(\.git|\.tools|node_modules|target)$/.test(relative(root, path));
  cpSync(root, checkout, { recursive: true, filter });
  for (const folder of ['..', ...readdirSync(join(checkout, 'npm'))])
    setVersion(join(checkout, 'npm', folder), version);
  const binaries = makeFolder();
  for (const platform of platforms) writeFileSync(join(binaries, platform.main), 'a stand-in');
  copyFileSync(join(root, local.main), join(binaries, local.main));

  const tarballs = makeFolder();
  const run = (cwd, [program, ...args], more) => promisify(execFile)(program, args, { cwd, env: { ...env, ...more } });
  const script = (name, args, more) => run(checkout, [process.execPath, `scripts/release/${name}.mjs`, ...args], more);
  return {
    registry,
    checkout,
    binaries,
    tarballs,
    run,
    stage: (more) => script('stage', [binaries, tarballs], { ...GITHUB, GITHUB_REF_NAME: `v${version}`, ...more }),
    publish: (...flags) => script('publish', [tarballs, ...flags], { SPILLWAY_RELEASE_WAIT_SECONDS: '120' }),
    publishWithoutWaiting: () =>
      script('publish', [tarballs, '--no-provenance'], { SPILLWAY_RELEASE_WAIT_SECONDS: '0' }),
    published: () => registry.uploads.map(({ name }) => name),
  };
}

describe('a release', { concurrency: 2 }, () => {
  test('is published, after a failure half-way, and installs', async (t) => {
    const { registry, checkout, run, stage, publish, published } = await prepare(t, '1.2.3');
    await stage();

    await t.test('a dry run goes through every package and uploads none', async () => {
      const { stdout } = await publish('--dry-run');
      assert.equal(stdout, NAMES.map((name) => `+ ${name}@1.2.3\n`).join(''));
      assert.deepEqual(published(), []);
    });

    await t.test('npm is asked for provenance, which it cannot make here', async () => {
      await assert.rejects(publish(), { stderr: /provenance generation not supported/ });
      assert.deepEqual(published(), []);
    });

    await t.test('a second run finishes what the first began, with the main package last', async () => {
      registry.refuses = (method, name) => method === 'PUT' && name === NAMES[3];
      await assert.rejects(publish('--no-provenance'), { stderr: /E403/ });
      assert.deepEqual(published(), NAMES.slice(0, 3));
      registry.refuses = () => false;
      await publish('--no-provenance');
      assert.deepEqual(published(), NAMES);
    });

    await t.test('a run after a complete one uploads nothing', async () => {
      const { stdout } = await publish('--no-provenance');
      assert.equal(stdout, NAMES.map((name) => `${name}@1.2.3 is already uploaded\n`).join(''));
      assert.deepEqual(published(), NAMES);
    });

    await t.test('each package is public and `latest`, names the repository and has no scripts', () => {
      for (const { manifest, tags, access } of registry.uploads) {
        // A scoped package is private by default.
        assert.equal(access, 'public');
        assert.deepEqual(tags, { latest: '1.2.3' });
        assert.equal(manifest.repository.url, 'git+https://example.com/owner/name.git');
        assert.equal(manifest.scripts, undefined);
      }
      const { optionalDependencies } = registry.uploads.at(-1).manifest;
      assert.deepEqual(optionalDependencies, Object.fromEntries(platforms.map(({ name }) => [name, '1.2.3'])));
    });

    await t.test("a consumer gets one platform's package, and runs on WebAssembly without it", async () => {
      const project = makeFolder();
      const modules = join(project, 'node_modules');
      writeFileSync(join(project, 'package.json'), '{ "private": true }');
      copyFileSync(join(root, 'scripts/consumer.mjs'), join(project, 'consumer.mjs'));
      const backend = async () => (await run(project, [process.execPath, '-p', "require('spillway').backend"])).stdout;
      for (const command of [['install', main.name], ['ci']]) {
        await run(project, ['npm', ...command, '--no-audit']);
        await run(project, [process.execPath, 'consumer.mjs']);
        assert.equal(await backend(), 'native\n');
        const binaries = readdirSync(modules, { recursive: true }).filter((path) => path.endsWith('.node'));
        assert.deepEqual(binaries, [join(local.name, local.main)]);
      }
      rmSync(join(modules, local.name), { recursive: true });
      await run(project, [process.execPath, 'consumer.mjs']);
      assert.equal(await backend(), 'wasm\n');
    });

    await t.test('the same version with other contents is refused', async () => {
      writeFileSync(join(checkout, 'README.md'), 'Changed');
      await stage();
      await assert.rejects(publish('--no-provenance'), {
        stderr: /:\n {2}spillway@1\.2\.3 is already .* other contents/,
      });
    });
  });

  test('holds the main package back until every binary is served', async (t) => {
    const { registry, binaries, stage, publish, publishWithoutWaiting, published } = await prepare(t, '1.2.3');
    const [unlisted, listed] = NAMES;
    /** Hides a package until the registry has been asked for it that many times. */
    const scan = (name, requests) => (registry.withholds = (path) => path === name && requests-- > 0);
    await stage();

    await t.test('it gives up on one that is not listed, and on one whose tarball is not there', async () => {
      registry.withholds = (path) => path === unlisted || path.startsWith(`${listed}/-/`);
      await assert.rejects(publishWithoutWaiting(), {
        stderr: new RegExp(`release:\n  ${unlisted}@1.2.3 is not served.*\n  ${listed}@1.2.3 is not served.*\n$`),
      });
      assert.deepEqual(published(), NAMES.slice(0, -1));
    });

    await t.test('it refuses one that turns out to have other contents', async () => {
      const binary = join(binaries, platforms[0].main);
      const original = readFileSync(binary);
      writeFileSync(binary, 'another stand-in');
      await stage();
      scan(unlisted, 6);
      await assert.rejects(publish('--no-provenance'), (error) => {
        assert.match(error.stdout, /^Waiting/m);
        return new RegExp(`${unlisted}@1.2.3 is already .* other contents`).test(error.stderr);
      });
      assert.deepEqual(published(), NAMES.slice(0, -1));
      writeFileSync(binary, original);
      await stage();
    });

    await t.test('a second run during the scan waits for it, and then finishes', async () => {
      scan(unlisted, 6);
      const { stdout } = await publish('--no-provenance');
      assert.ok(stdout.endsWith(`to serve ${unlisted}@1.2.3\n+ ${main.name}@1.2.3\n`), stdout);
      assert.deepEqual(published(), NAMES);
    });
  });

  test('of a pre-release is `next`, not `latest`', async (t) => {
    const { registry, stage, publish } = await prepare(t, '2.0.0-rc.1');
    await stage();
    await publish('--no-provenance');
    assert.deepEqual(
      registry.uploads.map(({ tags }) => tags),
      NAMES.map(() => ({ next: '2.0.0-rc.1' })),
    );
  });

  test('does not begin without every tarball, or an answer from the registry', async (t) => {
    const { registry, tarballs, stage, publish, published } = await prepare(t, '1.2.3');
    await stage();
    registry.refuses = (method, name) => method === 'GET' && name === NAMES[1];
    await assert.rejects(publish('--no-provenance'), { stderr: new RegExp(`Could not look up ${NAMES[1]}@`) });
    registry.refuses = () => false;
    rmSync(join(tarballs, tarballName({ ...main, version: '1.2.3' })));
    await assert.rejects(publish('--no-provenance'), { stderr: /spillway-1\.2\.3\.tgz is missing/ });
    assert.deepEqual(published(), []);
  });

  test('is not staged without WebAssembly that runs', async (t) => {
    const { checkout, tarballs, stage } = await prepare(t, '1.2.3');
    const wasm = join(checkout, 'dist/wasm.js');
    writeFileSync(wasm, "module.exports = '';");
    await assert.rejects(stage(), { stderr: /no working WebAssembly/ });
    rmSync(wasm);
    await assert.rejects(stage(), { stderr: /no working WebAssembly/ });
    assert.deepEqual(readdirSync(tarballs), []);
  });

  test('is not staged with anything missing, or with versions that disagree', async (t) => {
    const { checkout, binaries, tarballs, stage } = await prepare(t, '1.2.3');
    rmSync(join(checkout, 'dist'), { recursive: true });
    rmSync(join(binaries, 'spillway.darwin-x64.node'));
    writeFileSync(join(binaries, 'spillway.linux-arm64-musl.node'), '');
    setVersion(join(checkout, 'npm/win32-x64-msvc'), '1.2.2');
    await assert.rejects(stage({ GITHUB_REF_NAME: 'v1.2.4', GITHUB_REPOSITORY: '' }), {
      stderr: [
        'Refusing to release:',
        'GITHUB_SERVER_URL and GITHUB_REPOSITORY must name the repository, for provenance',
        'The tag is v1.2.4, but spillway is at 1.2.3',
        './dist/index.js is missing: run `npm run build`',
        'spillway.darwin-x64.node is missing or empty',
        'spillway.linux-arm64-musl.node is missing or empty',
        '@spillway/core-win32-x64-msvc is at 1.2.2, but spillway is at 1.2.3\n',
      ].join('\n  '),
    });
    assert.deepEqual(readdirSync(tarballs), []);
  });
});
