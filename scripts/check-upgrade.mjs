// Builds the released version from git, once, and tests it beside this build on one Redis. Arguments go to `node --test`.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { RELEASE, RELEASE_FOLDER } from '../__test__/upgrade/release.mjs';
import { root, run, runTool } from './commands.mjs';

const BUILT = join(RELEASE_FOLDER, 'built');

/** Not by its own build script, which would install its dependencies over ours. Unoptimised: speed is not tested. */
function buildRelease() {
  const there = { cwd: RELEASE_FOLDER };
  rmSync(RELEASE_FOLDER, { recursive: true, force: true });
  mkdirSync(RELEASE_FOLDER, { recursive: true });
  const archive = execFileSync('git', ['archive', RELEASE], { cwd: root, maxBuffer: 2 ** 26 });
  run('tar', ['--extract'], { ...there, input: archive, stdio: ['pipe', 'inherit', 'inherit'] });
  symlinkSync(join(root, 'node_modules'), join(RELEASE_FOLDER, 'node_modules'), 'junction');

  const target = join(RELEASE_FOLDER, 'target');
  const env = { ...process.env, CARGO_TARGET_DIR: target, CARGO_PROFILE_DEV_DEBUG: 'false', CARGO_INCREMENTAL: '0' };
  const loader = ['--js', 'binding.js', '--dts', 'binding.d.ts', '--const-enum'];
  runTool('@napi-rs/cli/dist/cli.js', ['build', '--platform', ...loader], { ...there, env });
  runTool('typescript/bin/tsc', [], there);
  run(process.execPath, ['scripts/bundle.mjs'], there);
  rmSync(target, { recursive: true });
  writeFileSync(BUILT, '');
}

if (!existsSync(BUILT)) buildRelease();
const folder = join(root, '__test__/upgrade');
const files = readdirSync(folder).filter((name) => name.endsWith('.test.mjs'));
run(process.execPath, ['--test', ...process.argv.slice(2), ...files.map((name) => join(folder, name))]);
