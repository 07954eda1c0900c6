// A temporary folder outside the checkout, for using the package as its users do. It goes when the process ends.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { npm, root } from './commands.mjs';

export const QUIETLY = ['--no-audit', '--no-fund', '--prefer-offline', '--loglevel=error'];
// A backstop against a hang.
export const GIVE_UP_AFTER = 120_000;

const scratch = mkdtempSync(join(tmpdir(), 'spillway-'));
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));

// `npm run` passes this checkout's settings down in npm_* variables. A consumer has none of them.
export const userEnv = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(package|lifecycle|config_local_prefix)/.test(name)),
);

export function makeFolder(name) {
  mkdirSync(join(scratch, name));
  return join(scratch, name);
}

/** Returns the tarball's path. */
export function pack() {
  const folder = makeFolder('packed');
  npm(['pack', '--silent', '--pack-destination', folder]);
  return join(folder, readdirSync(folder)[0]);
}

/** Copies a project from __test__/, installs its locked dependencies and the tarball, and returns the copy's path. */
export function installFixture(name, tarball) {
  const project = makeFolder(name);
  cpSync(join(root, '__test__', name), project, { recursive: true });
  for (const command of [['ci'], ['install', '--no-save', tarball]]) {
    npm([...command, '--ignore-scripts', ...QUIETLY], { cwd: project, env: userEnv });
  }
  return project;
}

/** Returns all that it printed. It has to exit by itself, with code 0. */
export function runAsUser(program, args, cwd, env = { ...userEnv, NO_COLOR: '1' }) {
  const { status, error, stdout, stderr } = spawnSync(program, args, { cwd, env, timeout: GIVE_UP_AFTER });
  assert.equal(status, 0, `${program} ${args.join(' ')}: ${error ?? ''}\n${stdout}${stderr}`);
  return `${stdout}${stderr}`;
}
