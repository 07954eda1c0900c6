// Uses the packed tarball with test runners, pnpm and TypeScript, in a copy of __test__/tools.
// Each argument is the path of a further `node`, `bun` or `deno` to run it on.
import assert from 'node:assert/strict';
import { copyFileSync, writeFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { root } from './commands.mjs';
import { installFixture, makeFolder, pack, runAsUser } from './scratch.mjs';

const tarball = pack();
const project = installFixture('tools', tarball);
const app = join(project, 'app.mjs');
const tool = (name) => join(project, 'node_modules/.bin', name);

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

for (const check of [checkTestRunners, checkPnpm, checkTypeScript, checkRuntimes]) {
  console.log(check.name);
  await check();
}
console.log('It works with each tool.');
