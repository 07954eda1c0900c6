// Finds a Rust that can compile to WebAssembly, and installs the target if it has to.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { root } from './commands.mjs';

export const WASM_TARGET = 'wasm32-unknown-unknown';

const CONDA_PREFIX = join(root, '.tools/wasm-rust');
/** A standard library works only with the compiler of its own version. */
const CONDA_PACKAGES = ['rust=1.96.0', `rust-std-${WASM_TARGET}=1.96.0`];

function hasTarget(env) {
  const { stdout } = spawnSync('rustc', ['--print', 'target-libdir', '--target', WASM_TARGET], {
    env,
    encoding: 'utf8',
  });
  return Boolean(stdout) && existsSync(stdout.trim());
}

/** Returns the environment in which `cargo` has the target, or undefined if there is none to be had. */
export function provideWasmToolchain() {
  const withConda = { ...process.env, PATH: join(CONDA_PREFIX, 'bin') + delimiter + process.env.PATH };
  const find = () => [process.env, withConda].find(hasTarget);
  const findAfter = (program, args) => {
    // The standard output of a build is npm's, which prints the name of a tarball there.
    spawnSync(program, args, { stdio: ['ignore', 2, 2] });
    return find();
  };
  const create = ['create', '--yes', '--quiet', '--prefix', CONDA_PREFIX, '--channel', 'conda-forge'];
  return (
    find() ??
    findAfter('rustup', ['target', 'add', WASM_TARGET]) ??
    findAfter('micromamba', [...create, ...CONDA_PACKAGES])
  );
}
