// Builds and runs the packed tarball with bundlers, and where its addon cannot load, in a copy of __test__/bundlers.
// It needs Node 24. An argument is the path of a tarball to use instead of packing one.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { on, once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { freePort } from '../__test__/support/ports.mjs';
import { platforms } from './release/packages.mjs';
import { GIVE_UP_AFTER, installFixture, makeFolder, pack, runAsUser, userEnv } from './scratch.mjs';

const MAX_BUNDLE_BYTES = 700_000;
const HOST = '127.0.0.1';
const TASKS = {
  doubled: [2, 4, 6, 8, 10],
  peak: 2,
  stores: ['a', 'b'],
  codes: ['QUEUE_FULL', 'TASK_TIMEOUT'],
  hasOneCore: true,
};
const BUNDLED = /has been bundled/;

const tarball = process.argv[2] ? resolve(process.argv[2]) : pack();
const project = installFixture('bundlers', tarball);
const main = join(project, 'main.mjs');
const installed = join(project, 'node_modules/spillway');
const platform = platforms.find((each) => existsSync(join(installed, each.main)));
const binary = join(installed, platform.main);
const tool = (name) => join(project, 'node_modules/.bin', name);
const requireTool = createRequire(main);
const env = { ...userEnv, NO_COLOR: '1', NEXT_TELEMETRY_DISABLED: '1' };
const node = (args, cwd = project) => runAsUser(process.execPath, args, cwd, env);

function assertNative(report) {
  assert.deepEqual(report, { backend: 'native', tasks: TASKS, shared: { held: [1, 1] } });
}

/** `processLimit` has to throw, with a message that matches each pattern. */
function assertWasm({ shared, ...rest }, ...patterns) {
  assert.deepEqual(rest, { backend: 'wasm', tasks: TASKS });
  for (const pattern of patterns) assert.match(shared.error, pattern);
}

const reportOf = (...args) => JSON.parse(node(['--no-warnings', ...args]));

/** Starts a server, and requests its one route once it has said that it has the port. */
async function reportOfServer(args, cwd) {
  const port = await freePort();
  const address = `http://${HOST}:${port}`;
  const signal = AbortSignal.timeout(GIVE_UP_AFTER);
  const server = spawn(process.execPath, args, {
    cwd,
    env: { ...env, HOST, HOSTNAME: HOST, PORT: port },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const exited = once(server, 'exit');
  try {
    let output = '';
    for await (const [chunk] of on(server.stdout, 'data', { signal, close: ['end'] })) {
      if ((output += chunk).includes(address)) break;
    }
    assert.ok(output.includes(address), `The server did not start:\n${output}`);
    const response = await fetch(address, { signal });
    assert.equal(response.status, 200);
    return await response.json();
  } finally {
    server.kill('SIGKILL');
    await exited;
  }
}

/** Moves a build out of the project, where it can find no node_modules but its own. */
function deploy(folder, name) {
  const target = join(makeFolder(name), 'app');
  renameSync(folder, target);
  return target;
}

/** Lays the package out as an install from the registry does, where a file tracer has further to look. */
function moveBinaryToItsPackage() {
  const folder = join(project, 'node_modules', platform.name);
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), JSON.stringify(platform));
  renameSync(binary, join(folder, platform.main));
}

function checkFlags() {
  assertNative(reportOf(main));
  assertWasm(reportOf('--no-addons', main), /--no-addons/);
  const permission = ['--permission', `--allow-fs-read=${project}`];
  assertWasm(reportOf(...permission, main), /--allow-addons/);
  assertNative(reportOf(...permission, '--allow-addons', main));
}

function checkForeignBinary() {
  const original = readFileSync(binary);

  writeFileSync(binary, Buffer.alloc(original.length));
  assertWasm(reportOf(main), /invalid ELF header|not (a )?(valid )?mach-o/i, /npm install/);
  writeFileSync(binary, original);

  // This is how a tarball looks that was packed on another platform.
  const foreign = join(installed, platforms.find((other) => other !== platform).main);
  renameSync(binary, foreign);
  assertWasm(reportOf(main), new RegExp(`no binary for ${process.platform}-${process.arch}`), /npm install/);
  renameSync(foreign, binary);
}

function checkEsbuild() {
  const { buildSync } = requireTool('esbuild');
  function build(outfile, options) {
    const { warnings } = buildSync({ entryPoints: [main], bundle: true, platform: 'node', outfile, ...options });
    assert.deepEqual(warnings, []);
    return outfile;
  }
  const folder = makeFolder('esbuild');
  for (const [format, extension] of Object.entries({ cjs: 'cjs', esm: 'mjs' })) {
    assertWasm(reportOf(build(join(folder, `plain.${extension}`), { format })), BUNDLED, /--external:spillway/);
    assertNative(reportOf(build(join(project, `external.${extension}`), { format, external: ['spillway'] })));

    const minified = build(join(folder, `minified.${extension}`), { format, minify: true });
    assertWasm(reportOf(minified), BUNDLED, /--external:spillway/);
    const { size } = statSync(minified);
    console.log(`  minified ${format}: ${Math.round(size / 1000)} kB`);
    assert.ok(size <= MAX_BUNDLE_BYTES, `The bundle has ${size} bytes, and may have ${MAX_BUNDLE_BYTES}`);
  }
}

async function checkWebpack() {
  async function build(path, options) {
    const common = { mode: 'production', target: 'node', context: project, entry: main, output: { path } };
    const stats = await promisify(requireTool('webpack'))({ ...common, ...options });
    assert.ok(!stats.hasErrors() && !stats.hasWarnings(), stats.toString('errors-warnings'));
    return join(path, 'main.js');
  }
  assertWasm(reportOf(await build(makeFolder('webpack'))), BUNDLED, /webpack/);
  const external = { externalsType: 'commonjs', externals: /^spillway(\/|$)/ };
  assertNative(reportOf(await build(join(project, 'webpack'), external)));
}

function checkVite() {
  function build(config) {
    writeFileSync(join(project, 'vite.config.mjs'), `export default ${JSON.stringify(config)};`);
    node([tool('vite'), 'build', '--ssr', main]);
    return join(project, 'dist');
  }
  assertNative(reportOf(join(build({}), 'main.mjs')));
  const bundled = deploy(build({ ssr: { noExternal: true } }), 'vite');
  assertWasm(reportOf(join(bundled, 'main.mjs')), BUNDLED, /ssr: \{ external/);
}

async function checkNitro() {
  const folder = join(project, 'nitro');
  function buildAndAsk(name, config) {
    writeFileSync(join(folder, 'nitro.config.mjs'), `export default ${JSON.stringify(config)};`);
    node([tool('nitro'), 'build'], folder);
    return reportOfServer(['server/index.mjs'], deploy(join(folder, '.output'), name));
  }
  assertNative(await buildAndAsk('nitro-traced', {}));
  assertWasm(await buildAndAsk('nitro-bundled', { noExternals: true }), BUNDLED, /external/);
}

async function checkNext() {
  const folder = join(project, 'next');
  node([tool('next'), 'build'], folder);
  const report = await reportOfServer([tool('next'), 'start', '--hostname', HOST], folder);
  assertWasm(report, BUNDLED, /serverExternalPackages/);

  moveBinaryToItsPackage();
  const config = { serverExternalPackages: ['spillway'], output: 'standalone' };
  writeFileSync(join(folder, 'next.config.mjs'), `export default ${JSON.stringify(config)};`);
  node([tool('next'), 'build'], folder);
  assertNative(await reportOfServer(['next/server.js'], deploy(join(folder, '.next/standalone'), 'next')));
}

// Next is last, since it moves the binary.
for (const check of [checkFlags, checkForeignBinary, checkEsbuild, checkWebpack, checkVite, checkNitro, checkNext]) {
  console.log(check.name);
  await check();
}
console.log('It runs in each build.');
