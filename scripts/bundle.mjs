// Joins tsc's modules into one CommonJS file for each entry: one file loads faster, and calls within it cost less.
import { chmodSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { deflateSync } from 'node:zlib';
import { rollup } from 'rollup';
import { isPackage, root } from './commands.mjs';

process.chdir(root);
const { exports, bin = {} } = JSON.parse(readFileSync('package.json', 'utf8'));
const libraries = Object.values(exports).flatMap((target) => target.require?.default ?? []);
const CORE = 'index.js';
/** Node 20 scans a CommonJS file for its exports when it is imported, which for the core doubles the time to load. */
const RELAY = 'relay.js';
const COMMONJS = { format: 'cjs', exports: 'named', esModule: false };

/** `import` gets the very objects that `require` gets, so that `instanceof PoolError` holds across the two. */
function importEntry({ fileName, exports: names }) {
  const named = names.filter((name) => name !== 'default');
  return [
    `import entry from './${fileName === CORE ? RELAY : fileName}';`,
    `export const { ${named.join(', ')} } = entry;`,
    ...(names.includes('default') ? ['export default entry.default;'] : []),
  ].join('\n');
}

/** A default export is the module itself and its own `default`, since tools disagree on where to look for it. */
const outro = ({ exports: names }) =>
  names.includes('default') ? 'module.exports = Object.assign(exports.default, exports);' : '';

/** esbuild leaves an ES module bundle without a `require` for Node's own modules. Node has the other way from 20.16. */
const builtinsWithoutRequire = {
  renderChunk: (code) => code.replace(/require\(('node:[\w/]+')\)/g, '(process.getBuiltinModule?.($1) ?? $&)'),
};

rmSync('dist', { recursive: true, force: true });
for (const file of [...libraries, ...Object.values(bin)]) {
  // Packages stay imports, this one included: the core exists once, and other entries take it from 'spillway'.
  const build = await rollup({ input: `build/${basename(file)}`, external: isPackage });
  const paths = { spillway: `./${CORE}` };
  const { output } = await build.write({ ...COMMONJS, file, outro, paths, plugins: [builtinsWithoutRequire] });
  if (libraries.includes(file)) writeFileSync(file.replace(/js$/, 'mjs'), `${importEntry(output[0])}\n`);
  else chmodSync(file, 0o755);
}
// In two statements, or the scan would follow it.
writeFileSync(`dist/${RELAY}`, `const core = require('./${CORE}');\nmodule.exports = core;\n`);

// The loader stands beside the addon, and keeps its plain `require`s, which file tracers have to recognise.
const loader = await rollup({ input: 'build/loader/index.js' });
await loader.write({ ...COMMONJS, file: 'binding.js' });
// Every bundler takes JavaScript, and each needs its own setting for a .wasm file.
if (existsSync('spillway.wasm')) {
  const deflated = deflateSync(readFileSync('spillway.wasm'), { level: 9 });
  writeFileSync('dist/wasm.js', `module.exports = '${deflated.toString('base64')}';\n`);
}
