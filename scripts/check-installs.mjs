// Follows the README outside the checkout, with the npm on PATH: installs from the tarball with no Rust, installs from
// git (HEAD), and runs `npm start` in a fresh clone.
import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { copyFileSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { npm, root, run, runTool } from './commands.mjs';
import { argumentsOf, GIT_LINE, NPMRC_FOR_GIT, TARBALL_LINE } from './install-instructions.mjs';
import { QUICK_BUILD } from './quick-build.mjs';
import { makeFolder, pack, QUIETLY, userEnv } from './scratch.mjs';

function pathWithoutRust() {
  const folder = makeFolder('bin');
  for (const program of ['node', 'npm', 'sh']) {
    symlinkSync(
      execFileSync('sh', ['-c', `command -v ${program}`], { encoding: 'utf8' }).trim(),
      join(folder, program),
    );
  }
  return folder;
}

/** Through the link that npm made, which is what `npx spillway` runs. */
function checkCommand(options) {
  writeFileSync(join(options.cwd, 'task.mjs'), 'export default async () => {};');
  const args = ['tune', 'task.mjs', '--limits', '3', '--duration', '50', '--json'];
  const report = execFileSync(join(options.cwd, 'node_modules/.bin/spillway'), args, { ...options, stdio: 'pipe' });
  assert.equal(JSON.parse(report).concurrency, 3);
}

function installAndUse(npmArguments, options) {
  npm([...npmArguments, ...QUIETLY], options);
  run(process.execPath, ['consumer.mjs'], options);
  checkCommand(options);
}

/** Installs in a new project, and then again from the lockfile. Only the second has the `npmrc`. */
function checkInstall(name, { install, npmrc = '', env }) {
  console.log(`Installing from ${name}`);
  const options = { cwd: makeFolder(name), env: { ...userEnv, ...env } };
  writeFileSync(join(options.cwd, 'package.json'), '{ "private": true }');
  copyFileSync(join(root, 'scripts/consumer.mjs'), join(options.cwd, 'consumer.mjs'));
  installAndUse(install, options);
  writeFileSync(join(options.cwd, '.npmrc'), npmrc);
  installAndUse(['ci'], options);
  return options;
}

/** Adds the optional peers, each at the oldest version that the package claims to work with. */
function checkPeers(options) {
  const { peerDependencies } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  const oldest = Object.entries(peerDependencies).map(([name, range]) => `${name}@${range.replace(/^\D+/, '')}`);
  npm(['install', ...oldest, ...QUIETLY], options);
  run(process.execPath, ['consumer.mjs', '--with-peers'], options);
}

/** Removes the binary, and follows a shared limit's advice as far as that needs no further build. */
function checkMissingBinary(options, installTarball) {
  const installed = join(options.cwd, 'node_modules/spillway');
  for (const name of readdirSync(installed)) if (name.endsWith('.node')) rmSync(join(installed, name));
  const { stdout: message } = spawnSync(
    process.execPath,
    [
      '-e',
      "try { require('spillway').processLimit('a', { concurrency: 1 }) } catch (error) { console.log(error.message) }",
    ],
    { ...options, encoding: 'utf8' },
  );
  const expected = [
    `binary for ${process.platform}-${process.arch}`,
    'npm uninstall spillway',
    GIT_LINE,
    TARBALL_LINE.replace(/[^-]+(?=\.tgz)/, 'VERSION'),
  ];
  for (const words of expected) assert.ok(message.includes(words), `"${words}" is not in: ${message}`);
  npm(['uninstall', 'spillway', ...QUIETLY], options);
  installAndUse(installTarball, options);
}

function checkStartInFreshClone(env) {
  console.log('Starting in a fresh clone');
  const clone = makeFolder('clone');
  run('git', ['clone', '--quiet', root, clone]);
  npm(['start', ...QUIETLY], { cwd: clone, env: { ...userEnv, ...env } });
}

const tarball = pack();
runTool('publint/src/cli.js', ['run', tarball, '--strict']);
runTool('@arethetypeswrong/cli/dist/index.js', [tarball]);

const installTarball = argumentsOf(TARBALL_LINE, dirname(tarball));
const project = checkInstall('tarball', { install: installTarball, env: { PATH: pathWithoutRust() } });
checkMissingBinary(project, installTarball);
checkPeers(project);

// These compile the addon three times more. What is tried here is npm, and the tarball had the optimised binary.
const installFromGit = argumentsOf(GIT_LINE, pathToFileURL(resolve(root)).pathname);
checkInstall('git', { install: installFromGit, npmrc: NPMRC_FOR_GIT, env: QUICK_BUILD });
checkStartInFreshClone(QUICK_BUILD);
console.log('Both installs and `npm start` work.');
