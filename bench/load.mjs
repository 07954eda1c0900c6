// node bench/load.mjs [--rounds N] [--markdown]
// The sizes of the addon and the WebAssembly, and what loading the package costs a fresh process with each.
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { gzipSync } from 'node:zlib';
import { root } from '../scripts/commands.mjs';
import { wholeNumber } from './lib/arguments.mjs';
import { OURS } from './lib/contenders.mjs';
import { header, table } from './lib/report.mjs';

const TARGET_MS = 15;
const WASM_TARGET_MS = 30;
// p-limit and p-queue are ES modules, which `require` loads from Node 20.19.
const PEERS = ['p-limit', 'p-queue', 'bottleneck'];
const PROBES = { require: 'bench/load/require.cjs', import: 'bench/load/import.mjs' };

const { values: options } = parseArgs({
  options: { rounds: { type: 'string', default: '41' }, markdown: { type: 'boolean', default: false } },
});
const rounds = wholeNumber('rounds', options.rounds);

function sizeOf(file) {
  const binary = readFileSync(join(root, file));
  const megabytes = ({ length }) => `${(length / 1e6).toFixed(2)} MB`;
  return `${file}: ${megabytes(binary)}, and ${megabytes(gzipSync(binary, { level: 9 }))} gzipped as npm packs it.`;
}

const measure = (...args) => ({ value: JSON.parse(execFileSync(process.execPath, args, { cwd: root })) });

const binaries = readdirSync(root).filter((name) => /\.(node|wasm)$/.test(name));
console.log(`${header(PEERS)}\n\n${binaries.map(sizeOf).join('\n')}`);

for (const [id, probe] of Object.entries(PROBES)) {
  const entries = [OURS, ...PEERS].map((name) => ({ name, label: name, samples: [] }));
  const onWasm = { name: OURS, label: OURS, samples: [] };
  // In turns, so that drift in the machine hits all alike.
  for (let round = 0; round < rounds; round++) {
    for (const { name, samples } of entries) samples.push(measure(probe, name));
    onWasm.samples.push(measure('--no-addons', probe, OURS));
  }
  const row = { id, title: 'the first load in a fresh process', unit: 'ms', ceiling: TARGET_MS };
  console.log(`\n${table(row, entries, options)}`);
  const wasmRow = { ...row, title: 'the same on WebAssembly', ceiling: WASM_TARGET_MS };
  console.log(`\n${table(wasmRow, [onWasm], options)}`);
}
