// Bundles tsc's declarations into one file for each entry in package.json's `exports`, with a twin for `import`.
// With --check it writes nothing, and fails if a committed file is stale.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, posix } from 'node:path';
import { parseArgs } from 'node:util';
import { format, resolveConfig } from 'prettier';
import { rollup } from 'rollup';
import { dts } from 'rollup-plugin-dts';
import { isPackage, root } from './commands.mjs';

const EXPORT_LIST = /^export (type )?\{.*\};$/gm;

const { check } = parseArgs({ options: { check: { type: 'boolean' } } }).values;
process.chdir(root);

async function bundle(entry) {
  // Packages stay imports, this one included: an entry that takes Pool from 'spillway' does not declare it again.
  const build = await rollup({ input: `build/${basename(entry, '.js')}.d.ts`, plugins: [dts()], external: isPackage });
  const { output } = await build.generate({ format: 'es' });
  return output[0].code;
}

/** Returns the declarations for `require` and for `import`. A default export is the module itself: see bundle.mjs. */
function forBothLoaders(code, from) {
  const main = /(\w+) as default/.exec(code)?.[1];
  if (main === undefined) return [code, `export * from '${from}';`];
  const lists = code.match(EXPORT_LIST).join('\n');
  return [
    `${code.replace(EXPORT_LIST, '')}declare namespace ${main} {\n${lists}\n}\nexport = ${main};`,
    lists.replace(`${main} as `, '').replaceAll('};', `} from '${from}';`),
  ];
}

async function emit(file, code) {
  const header = '// Generated from lib/ by `npm run types`.\n';
  const text = await format(header + code, { ...(await resolveConfig(file)), filepath: file });
  if (!check) {
    writeFileSync(file, text);
  } else if (!existsSync(file) || readFileSync(file, 'utf8') !== text) {
    console.error(`${file} is stale: run \`npm run types\` and commit the result.`);
    process.exitCode = 1;
  }
}

const entries = Object.values(JSON.parse(readFileSync('package.json', 'utf8')).exports);
for (const entry of entries.filter((target) => typeof target === 'object')) {
  const code = await bundle(entry.require.default);
  const twin = posix.relative(posix.dirname(entry.import.types), entry.require.types).replace(/\.d\.ts$/, '.js');
  const [required, imported] = forBothLoaders(code, twin.startsWith('.') ? twin : `./${twin}`);
  await emit(entry.require.types, `/// <reference types="node" />\n\n${required}`);
  await emit(entry.import.types, imported);
}
