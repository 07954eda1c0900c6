// Which build of the core loads where, and how WebAssembly differs. `scripts/test.mjs --wasm` tests the rest of it.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, realpathSync } from 'node:fs';
import { renameSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { root } from '../../scripts/commands.mjs';
import { runInChildWith } from '../support/child.mjs';
import { isRequired } from '../support/tools.mjs';

const skip = !existsSync(join(root, 'dist/wasm.js')) && !isRequired('wasm') && 'the WebAssembly was not built';
const binaries = readdirSync(root).filter((name) => name.endsWith('.node'));
const PERMISSION = process.allowedNodeEnvironmentFlags.has('--permission')
  ? '--permission'
  : '--experimental-permission';

/** Returns the folder of a copy of the package, in a project of its own. */
function install(t) {
  const project = realpathSync(mkdtempSync(join(tmpdir(), 'spillway-wasm-')));
  t.after(() => rmSync(project, { recursive: true }));
  const folder = join(project, 'node_modules/spillway');
  for (const name of ['package.json', 'dist', 'binding.js', ...binaries]) {
    cpSync(join(root, name), join(folder, name), { recursive: true });
  }
  return folder;
}

async function probe() {
  const required = require('spillway');
  const imported = await import('spillway');
  const refusalOf = (make) => {
    try {
      make().close();
    } catch ({ message, cause }) {
      return { message, code: cause.code };
    }
  };
  const report = {
    backend: imported.backend,
    isSame: Object.keys(required).every((name) => imported[name] === required[name]),
    doubled: await required.mapLimit([1, 2, 3], 2, (item) => item * 2),
    hasReadWasm: Object.keys(require.cache).some((file) => file.endsWith('wasm.js')),
    processLimit: refusalOf(() => required.processLimit('a', { concurrency: 1 })),
  };
  if (report.backend === 'wasm') {
    report.redisLimit = refusalOf(() =>
      required.redisLimit('a', { concurrency: 1, url: 'redis://127.0.0.1:1', fallbackConcurrency: 0 }),
    );
  }
  console.log(JSON.stringify(report));
}

function runProbe(folder, flags = []) {
  const program = join(folder, '../../probe.cjs');
  writeFileSync(program, `(${probe})()`);
  const options = { env: { ...process.env, NODE_OPTIONS: '' }, stdio: 'pipe' };
  const report = JSON.parse(execFileSync(process.execPath, [...flags, program], options));
  assert.deepEqual([report.isSame, report.doubled], [true, [2, 4, 6]]);
  return report;
}

function assertNative({ backend, hasReadWasm, processLimit }) {
  assert.deepEqual([backend, hasReadWasm, processLimit], ['native', false, undefined]);
}

function assertRefuses(report, code, advice) {
  assert.equal(report.backend, 'wasm');
  for (const name of ['processLimit', 'redisLimit']) {
    assert.match(report[name].message, new RegExp(`^${name} needs spillway's native addon`));
    assert.match(report[name].message, advice);
    assert.equal(report[name].code, code);
  }
}

describe('the addon', () => {
  test('is loaded where it can be, and the WebAssembly is not read', (t) => assertNative(runProbe(install(t))));

  for (const [place, modules] of [
    ['beside spillway', '..'],
    ['inside spillway', 'node_modules'],
  ]) {
    test(`is found in its platform's package, ${place}`, (t) => {
      const folder = install(t);
      for (const binary of binaries) {
        const platform = binary.split('.')[1];
        const target = join(folder, modules, `@spillway/core-${platform}`);
        mkdirSync(target, { recursive: true });
        writeFileSync(join(target, 'package.json'), JSON.stringify({ main: binary }));
        renameSync(join(folder, binary), join(target, binary));
      }
      assertNative(runProbe(folder));
    });
  }

  test('and the WebAssembly are both named if neither loads', (t) => {
    const folder = install(t);
    rmSync(join(folder, 'dist/wasm.js'), { force: true });
    assert.throws(() => runProbe(folder, ['--no-addons']), /neither its addon nor its WebAssembly.*--no-addons/);
  });
});

describe('pools run on WebAssembly, and a shared limit says how to get the addon,', { skip }, () => {
  test('under --no-addons', (t) => {
    assertRefuses(runProbe(install(t), ['--no-addons']), 'ERR_DLOPEN_DISABLED', /without --no-addons/);
  });

  test('under --permission', (t) => {
    const folder = install(t);
    const flags = [PERMISSION, `--allow-fs-read=${join(folder, '../../*')}`];
    assertRefuses(runProbe(folder, flags), 'ERR_DLOPEN_DISABLED', /--allow-addons/);
  });

  test('where Deno has not allowed it', (t) => {
    const folder = install(t);
    const mock = join(folder, '../../deno.cjs');
    writeFileSync(mock, "globalThis.Deno = { build: {}, permissions: { querySync: () => ({ state: 'prompt' }) } };");
    for (const name of binaries) rmSync(join(folder, name));
    assertRefuses(runProbe(folder, [`--require=${mock}`]), 'ENOENT', /--allow-ffi and --allow-read/);
  });

  test('when the binary is for another platform', (t) => {
    const folder = install(t);
    binaries.forEach((name, index) => renameSync(join(folder, name), join(folder, `spillway.other-${index}.node`)));
    assertRefuses(runProbe(folder), 'ENOENT', /There is no binary for \w+-\w+.*npm uninstall spillway/);
  });

  test('when the binary is damaged', (t) => {
    const folder = install(t);
    for (const name of binaries) writeFileSync(join(folder, name), 'This is no binary.');
    assertRefuses(runProbe(folder), 'ERR_DLOPEN_FAILED', /did not load \(.*\.node.*npm uninstall spillway/s);
  });

  test('when the loader has been moved into another file, as in a bundle', (t) => {
    const folder = install(t);
    for (const name of binaries) rmSync(join(folder, name));
    renameSync(join(folder, 'binding.js'), join(folder, 'bundle.js'));
    writeFileSync(join(folder, 'binding.js'), "module.exports = require('./bundle.js');");
    assertRefuses(runProbe(folder), 'ENOENT', /serverExternalPackages.*--external:spillway/s);
  });
});

// No public call can make the core panic, so this gives a command the id of a pool that no memory could hold.
async function trapOnce() {
  const { createRequire } = await import('node:module');
  const require = createRequire(`${process.cwd()}/`);
  const { Connection } = require('./binding.js');
  const { exchanger } = Connection.prototype;
  let sabotage = false;
  Connection.prototype.exchanger = function (memory) {
    const exchange = exchanger.call(this, memory);
    return () => {
      if (sabotage) memory[0] = 2 ** 32 - 1;
      sabotage = false;
      exchange();
    };
  };
  for (const file of Object.keys(require.cache)) if (/[\\/]dist[\\/]/.test(file)) delete require.cache[file];
  const { mapLimit, Pool } = require('spillway');
  const makePool = () => new Pool({ concurrency: 1, maxQueue: 5 });

  const rounds = [];
  for (let round = 0; round < 2; round++) {
    const [pool, busy, idle] = [makePool(), makePool(), makePool()];
    let finish;
    const gate = new Promise((resolve) => (finish = resolve));
    const own = [pool.run(() => new Promise(() => {})), pool.run(() => 1), pool.map([1, 2], (item) => item)];
    busy.run(() => gate).catch(() => {});
    const outcomes = Promise.allSettled([...own, busy.run(() => 1), mapLimit(new Set([1, 2]), 1, () => gate)]);
    const drained = busy.idle();
    await new Promise(setImmediate);
    sabotage = true;
    pool.pause();

    const fresh = makePool();
    const served = [await fresh.run(() => 'served'), ...(await mapLimit(['mapped'], 1, (item) => item))];
    finish();
    const failures = [...(await outcomes), ...(await Promise.allSettled([idle.run(() => 1)]))];
    await Promise.all([drained, pool.close(), busy.close(), idle.close()]);
    const causes = failures.map(({ reason }) => reason?.cause.message);
    rounds.push({ causes, served, fulfilled: fresh.stats().totals.fulfilled });
  }
  console.log(JSON.stringify(rounds));
}

test('a trap fails the tasks of the pools that were open, and new pools work', { skip }, async () => {
  const rounds = JSON.parse((await runInChildWith({ NODE_OPTIONS: '--no-addons' }, trapOnce)).stdout);
  assert.equal(rounds.length, 2);
  for (const { causes, served, fulfilled } of rounds) {
    assert.equal(causes.length, 6);
    for (const cause of causes) assert.match(cause, /WebAssembly trapped.*capacity overflow/s);
    assert.deepEqual([served, fulfilled], [['served', 'mapped'], 1]);
  }
});
