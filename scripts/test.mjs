// Runs the JavaScript tests on the Node that runs this file. Node 20 expands no globs, and nor does cmd.exe.
//
//   node scripts/test.mjs [--redis] [--wasm] [--OPTION=VALUE ...] [FOLDER or FILE ...]
//
// A folder may be named from __test__/, as in `pool`. `--redis` keeps only the files that use Redis.
// `--wasm` runs them on WebAssembly, and skips each test that asks for a shared limit.
// Other options go to `node --test`.
import { spawnSync } from 'node:child_process';
import { usesRedis } from '../__test__/support/imports.mjs';
import { findPostgresServer, NO_POSTGRES, POSTGRES_PREFIX } from '../__test__/support/postgres.mjs';
import { findRedisServer, NO_REDIS, REDIS_PREFIX } from '../__test__/support/redis.mjs';
import { isRequired } from '../__test__/support/tools.mjs';
import { run } from './commands.mjs';
import { findTests } from './test-files.mjs';

/** These are about shared limits throughout, or choose the build for themselves. */
const NOT_ON_WASM = [
  'shared',
  'redis',
  'examples/example-redis-streams.test.mjs',
  'observe/dashboard.test.mjs',
  'package/wasm.test.mjs',
];

function provideServer({ name, program, find, prefix, condaPackage, advice }) {
  if (find()) return;
  const install = ['create', '--yes', '--quiet', '--prefix', prefix, '--channel', 'conda-forge', condaPackage];
  spawnSync('micromamba', install, { stdio: 'inherit' });
  if (find()) return;
  if (isRequired(program)) throw new Error(advice);
  // Last, where it is seen.
  process.on('exit', () => console.error(`\nSKIPPED: EVERY TEST THAT NEEDS ${name.toUpperCase()}.\n${advice}`));
}

provideServer({
  name: 'Redis',
  program: 'redis-server',
  find: findRedisServer,
  prefix: REDIS_PREFIX,
  condaPackage: 'redis-server>=7',
  advice: NO_REDIS,
});
provideServer({
  name: 'PostgreSQL',
  program: 'postgres',
  find: findPostgresServer,
  prefix: POSTGRES_PREFIX,
  condaPackage: 'postgresql',
  advice: NO_POSTGRES,
});

const args = process.argv.slice(2);
const options = args.filter((arg) => arg.startsWith('-') && arg !== '--redis' && arg !== '--wasm');
const found = findTests(args.filter((arg) => !arg.startsWith('-')));
const isWasm = args.includes('--wasm');
const leftOut = isWasm ? findTests(NOT_ON_WASM) : [];
const files = found.filter((file) => !leftOut.includes(file) && (!args.includes('--redis') || usesRedis(file)));
// Given no file, Node would look for tests by itself.
if (files.length === 0) throw new Error(`No tests match: ${args.join(' ')}`);
if (isWasm) {
  // Through the environment, so that it reaches the programs that the tests start.
  process.env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ''} --no-addons`;
  options.push(`--import=${new URL('../__test__/support/skip-shared-limits.mjs', import.meta.url)}`);
}
run(process.execPath, ['--test', ...options, ...files]);
