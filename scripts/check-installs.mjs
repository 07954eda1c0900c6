// Installs the package outside the checkout, as its users do: from the tarball with no Rust, and from git (HEAD).
import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { copyFileSync, cpSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { npm, root, run, runTool } from './commands.mjs';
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

/** Spares compiling the dependencies again. A copy, or Cargo would later take the clone's addon for the checkout's. */
function copyOfCargoCache() {
  const folder = makeFolder('target');
  const cache = resolve(root, process.env.CARGO_TARGET_DIR ?? 'target');
  const filter = (path) => path !== join(cache, 'debug');
  cpSync(cache, folder, { recursive: true, preserveTimestamps: true, filter });
  return folder;
}

/** Through the link that npm made, which is what `npx spillway` runs. */
function checkCommand(options) {
  writeFileSync(join(options.cwd, 'task.mjs'), 'export default async () => {};');
  const args = ['tune', 'task.mjs', '--limits', '3', '--duration', '50', '--json'];
  const report = execFileSync(join(options.cwd, 'node_modules/.bin/spillway'), args, { ...options, stdio: 'pipe' });
  assert.equal(JSON.parse(report).concurrency, 3);
}

/** Installs `spec` in a new project and uses it, then does so again from the lockfile. Returns the project. */
function checkInstall(name, spec, env) {
  console.log(`Installing from ${name}`);
  const options = { cwd: makeFolder(name), env: { ...userEnv, ...env } };
  writeFileSync(join(options.cwd, 'package.json'), '{ "private": true }');
  copyFileSync(join(root, 'scripts/consumer.mjs'), join(options.cwd, 'consumer.mjs'));
  for (const command of [['install', spec], ['ci']]) {
    npm([...command, ...QUIETLY], options);
    run(process.execPath, ['consumer.mjs'], options);
    checkCommand(options);
  }
  return options.cwd;
}

/** Adds the optional peers, each at the oldest version that the package claims to work with. */
function checkPeers(project) {
  const options = { cwd: project, env: userEnv };
  const { peerDependencies } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  const oldest = Object.entries(peerDependencies).map(([name, range]) => `${name}@${range.replace(/^\D+/, '')}`);
  npm(['install', ...oldest, ...QUIETLY], options);
  run(process.execPath, ['consumer.mjs', '--with-peers'], options);
}

function checkMissingBinary(project) {
  const installed = join(project, 'node_modules/spillway');
  for (const name of readdirSync(installed)) if (name.endsWith('.node')) rmSync(join(installed, name));
  const { stdout } = spawnSync(
    process.execPath,
    ['-e', "try { require('spillway') } catch (error) { console.log(error.message) }"],
    { cwd: project, encoding: 'utf8' },
  );
  assert.match(stdout, new RegExp(`binary for ${process.platform}-${process.arch}.*Install Rust`));
}

const tarball = pack();
runTool('publint/src/cli.js', ['run', tarball, '--strict']);
runTool('@arethetypeswrong/cli/dist/index.js', [tarball]);
const project = checkInstall('tarball', tarball, { PATH: pathWithoutRust() });
checkPeers(project);
checkMissingBinary(project);
checkInstall('git', `git+${pathToFileURL(resolve(root))}`, { CARGO_TARGET_DIR: copyOfCargoCache() });
console.log('Both installs work.');
