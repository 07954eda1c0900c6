// Uses the packed tarball with test runners, bundlers, pnpm and TypeScript, in a copy of __test__/tools.
// Each argument is the path of a further `node`, `bun` or `deno` to run it on.
import assert from 'node:assert/strict';
import { copyFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { basename, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { root } from './commands.mjs';
import { installFixture, makeFolder, pack, runAsUser } from './scratch.mjs';

const tarball = pack();
const project = installFixture('tools', tarball);
const app = join(project, 'app.mjs');
const tool = (name) => join(project, 'node_modules/.bin', name);
const requireTool = createRequire(app);

const outputOf = (program, args, cwd = project) => runAsUser(program, args, cwd);
const checkApp = (file) => assert.equal(outputOf(process.execPath, [file]), 'works\n');
const checkMockTimers = (node) => outputOf(node, ['mock-timers.test.mjs']);

function checkTestRunners() {
  for (const environment of ['node', 'jsdom']) {
    assert.doesNotMatch(outputOf(tool('jest'), ['jest.test', '--env', environment, '--detectOpenHandles']), /detected/);
  }
  for (const pool of ['forks', 'threads']) {
    assert.doesNotMatch(outputOf(tool('vitest'), ['run', 'vitest.test', '--pool', pool]), /timed out|prevents/);
  }
  checkMockTimers(process.execPath);
}

// A bundle with the binary beside it goes outside the project, where it can find no node_modules.
async function checkEsbuild() {
  const banner = { js: "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);" };
  const loader = { '.node': 'copy' };
  for (const options of [
    { outfile: join(project, 'external.mjs'), format: 'esm', external: ['spillway'] },
    { outfile: join(makeFolder('esbuild-cjs'), 'app.cjs'), format: 'cjs', loader },
    { outfile: join(makeFolder('esbuild-esm'), 'app.mjs'), format: 'esm', loader, banner },
  ]) {
    await requireTool('esbuild').build({
      entryPoints: [app],
      bundle: true,
      minify: true,
      platform: 'node',
      ...options,
    });
    checkApp(options.outfile);
  }
}

async function checkWebpack() {
  const rules = [{ test: /\.node$/, loader: 'node-loader' }];
  for (const options of [
    { output: { path: join(project, 'webpack') }, externalsType: 'commonjs', externals: /^spillway(\/|$)/ },
    { output: { path: makeFolder('webpack') }, module: { rules }, node: { __dirname: false } },
  ]) {
    const common = { mode: 'production', target: 'node', context: project, entry: app };
    const stats = await promisify(requireTool('webpack'))({ ...common, ...options });
    assert.ok(!stats.hasErrors(), stats.toString('errors-only'));
    checkApp(join(options.output.path, 'main.js'));
  }
}

function checkPnpm() {
  const folder = makeFolder('pnpm');
  writeFileSync(join(folder, 'package.json'), '{ "private": true }');
  copyFileSync(app, join(folder, 'app.mjs'));
  outputOf(tool('pnpm'), ['add', tarball, '--offline', '--store-dir', makeFolder('store')], folder);
  checkApp(join(folder, 'app.mjs'));
}

function checkTypeScript() {
  for (const copy of ['typed.mts', 'typed.cts']) copyFileSync(join(project, 'typed.ts'), join(project, copy));
  const strictly = ['--noEmit', '--strict', '--exactOptionalPropertyTypes', '--target', 'es2022'];
  for (const compiler of [tool('tsc'), join(root, 'node_modules/.bin/tsc')]) {
    outputOf(compiler, [...strictly, '--module', 'node16', 'typed.mts', 'typed.cts']);
    outputOf(compiler, [...strictly, '--module', 'esnext', '--moduleResolution', 'bundler', 'typed.ts']);
  }
}

function checkRuntimes() {
  for (const runtime of process.argv.slice(2).map((path) => resolve(path))) {
    const args = basename(runtime) === 'deno' ? ['run', '--allow-ffi', '--allow-read', '--allow-env'] : [];
    assert.equal(outputOf(runtime, [...args, app]), 'works\n');
    if (basename(runtime) === 'node') checkMockTimers(runtime);
  }
}

for (const check of [checkTestRunners, checkEsbuild, checkWebpack, checkPnpm, checkTypeScript, checkRuntimes]) {
  console.log(check.name);
  await check();
}
console.log('It works with each tool.');
