// Runs the JavaScript tests on the Node that runs this file. Node 20 expands no globs, and nor does cmd.exe.
import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { findPostgresServer, NO_POSTGRES, POSTGRES_PREFIX } from '../__test__/support/postgres.mjs';
import { findRedisServer, NO_REDIS, REDIS_PREFIX } from '../__test__/support/redis.mjs';
import { isRequired } from '../__test__/support/tools.mjs';
import { root, run } from './commands.mjs';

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

const files = readdirSync(join(root, '__test__')).filter((name) => name.endsWith('.test.mjs'));
run(process.execPath, ['--test', ...process.argv.slice(2), ...files.map((name) => join('__test__', name))]);
