// The release build: the addon and the WebAssembly at the root, then lib/ through build/ into binding.js and dist/.
// Skips what is up to date. `--require-wasm` fails if Rust cannot get that target. Other arguments go to `napi build`.
import { createHash } from 'node:crypto';
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { npm, root, run, runTool } from './commands.mjs';
import { provideWasmToolchain, WASM_TARGET } from './wasm-toolchain.mjs';

process.chdir(root);
const STAMPS = 'node_modules/.cache/spillway';
const napiFlags = process.argv.slice(2).filter((flag) => flag !== '--require-wasm');
const RUST = ['src', 'build.rs', 'Cargo.toml', 'Cargo.lock'];
const WASM = 'spillway.wasm';

function filesIn(path) {
  if (!existsSync(path)) return [];
  if (statSync(path).isFile()) return [path];
  return readdirSync(path).flatMap((name) => filesIn(join(path, name)));
}

function fingerprint(paths) {
  const hash = createHash('sha256');
  for (const file of paths.flatMap(filesIn).sort()) hash.update(file).update(readFileSync(file));
  return hash.digest('hex');
}

/** Calls `make` unless the flags, the inputs and the outputs are all as its last success left them. False is no success. */
function step(name, { flags = [], inputs, outputs, make }) {
  const stamp = join(STAMPS, `${name}-${process.platform}-${process.arch}`);
  const before = flags.join(' ') + fingerprint([...inputs, 'scripts/build.mjs']);
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === before + fingerprint(outputs())) return;
  if (make() === false) return;
  mkdirSync(STAMPS, { recursive: true });
  writeFileSync(stamp, before + fingerprint(outputs()));
}

function dependenciesAreInstalled() {
  const readJson = (file) => JSON.parse(readFileSync(file, 'utf8'));
  return Object.entries(readJson('package-lock.json').packages).every(([folder, { version, optional }]) => {
    const manifest = join(folder, 'package.json');
    return !folder || optional || (existsSync(manifest) && readJson(manifest).version === version);
  });
}

if (!dependenciesAreInstalled()) npm(['install', '--no-save', '--include=dev', '--ignore-scripts']);

step('addon', {
  flags: napiFlags,
  inputs: [...RUST, 'package.json', 'package-lock.json'],
  outputs: () => ['binding.d.ts', ...readdirSync('.').filter((name) => name.endsWith('.node'))],
  make() {
    const types = ['--no-js', '--dts', 'binding.d.ts', '--const-enum'];
    runTool('@napi-rs/cli/dist/cli.js', ['build', '--release', '--platform', ...types, ...napiFlags]);
  },
});

step('wasm', {
  inputs: RUST,
  outputs: () => [WASM],
  make() {
    // One from older sources would not speak today's protocol.
    rmSync(WASM, { force: true });
    const env = provideWasmToolchain();
    if (env === undefined) return false;
    const folder = process.env.CARGO_TARGET_DIR ?? 'target';
    run('cargo', ['build', '--profile', 'wasm', '--target', WASM_TARGET, '--target-dir', folder], { env });
    copyFileSync(join(folder, WASM_TARGET, 'wasm', WASM), WASM);
  },
});

if (!existsSync(WASM)) {
  console.error(
    'The WebAssembly was not built, so this build runs only where its addon loads, and cannot be packed.\n' +
      `Rust lacks the target. To add it: rustup target add ${WASM_TARGET}`,
  );
  if (process.argv.includes('--require-wasm')) process.exit(1);
}

step('lib', {
  inputs: ['lib', 'binding.d.ts', WASM, 'tsconfig.json', 'package.json', 'package-lock.json', 'scripts/bundle.mjs'],
  outputs: () => ['build', 'dist', 'binding.js'],
  make() {
    // tsc never deletes, so a renamed module would otherwise stay.
    rmSync('build', { recursive: true, force: true });
    runTool('typescript/bin/tsc', []);
    run(process.execPath, ['scripts/bundle.mjs']);
  },
});
