// Runs the tests, manual and typed programs of the released version, taken from git, against this build.
// Arguments go to `node --test`.
import { execFileSync } from 'node:child_process';
import { copyFileSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { root, run, runTool } from './commands.mjs';
import { makeFolder, pack } from './scratch.mjs';

const RELEASE = '4cdd019';
const PROGRAMS = ['__test__', 'bench', 'docs', 'examples', 'scripts', 'README.md', 'tsconfig.json'];

/** A whole file, or the one `test` in it. Only what reaches inside the package, or asserts a result since corrected. */
const LEFT_OUT = [
  { file: 'broken-scheduler.test.mjs', reason: 'It reaches inside: it rewrites the commands sent to the addon.' },
  { file: 'platforms.test.mjs', reason: "It reaches inside: it compares the repository's release files." },
  { file: 'manual.test.mjs', reason: "It reaches inside: it compares the repository's manual with its types." },
  {
    file: 'prometheus.test.mjs',
    test: 'the alert rules and the manual name only metrics that exist, and the manual names them all',
    reason: "It reaches inside: it compares the repository's manual with the exported metrics, which have grown.",
  },
  {
    file: 'opentelemetry.test.mjs',
    test: 'the manual names every instrument',
    reason: "It reaches inside: it compares the repository's manual with the exported metrics, which have grown.",
  },
  {
    file: 'keys.test.mjs',
    test: "a batch's items start in source order, and none is refused for its key",
    reason: 'It asserts a wrong result: that an item held back by its key delays the other keys.',
  },
  {
    file: 'redis-process.test.mjs',
    test: 'has no thread or socket for Redis before the first redisLimit',
    reason: 'It asserts a wrong result: that two limits on one server take two connections.',
  },
  {
    file: 'redis-connection.test.mjs',
    test: 'never has the password quoted back',
    reason: 'It asserts a result since corrected: that an array of URLs is refused.',
  },
];

const NEW_STATS = ['awaitingPermit', 'quotas', 'blockedBy', 'cooldown', 'breaker', 'shared'];

function leaveOut(folder, { file, test }) {
  const path = join(folder, '__test__', file);
  if (test === undefined) return rmSync(path);
  const source = readFileSync(path, 'utf8');
  const call = [`test("${test}"`, `test('${test}'`].find((start) => source.includes(start));
  if (!call) throw new Error(`${file} has no test "${test}"`);
  writeFileSync(path, source.replace(call, call.replace('test', 'test.skip')));
}

/** One test lists every field of `stats()`. It still compares all the others. */
function dropNewStats(folder) {
  const path = join(folder, '__test__/stats.test.mjs');
  const source = readFileSync(path, 'utf8');
  const fields = 'const { totals, recent, ...rest } =';
  if (!source.includes(fields)) throw new Error(`stats.test.mjs has no "${fields}"`);
  writeFileSync(path, source.replace(fields, fields.replace('...rest', `${NEW_STATS.join(', ')}, ...rest`)));
}

// The released programs go inside the unpacked package, where 'spillway' names that package.
const folder = makeFolder('released');
run('tar', ['--extract', '--file', pack(), '--strip-components', '1', '--directory', folder]);
rmSync(join(folder, 'docs'), { recursive: true });
const archive = execFileSync('git', ['archive', RELEASE, ...PROGRAMS], { cwd: root, maxBuffer: 2 ** 26 });
run('tar', ['--extract', '--directory', folder], { input: archive, stdio: ['pipe', 'inherit', 'inherit'] });
mkdirSync(join(root, '.tools'), { recursive: true });
for (const name of ['node_modules', '.tools']) symlinkSync(join(root, name), join(folder, name), 'junction');
for (const entry of LEFT_OUT) leaveOut(folder, entry);
dropNewStats(folder);

const types = join(folder, '__test__/types');
for (const copy of ['typed.mts', 'typed.cts']) copyFileSync(join(folder, '__test__/tools/typed.ts'), join(types, copy));
runTool('typescript/bin/tsc', ['--project', types, '--module', 'node16', '--moduleResolution', 'node16']);
run(process.execPath, ['scripts/test.mjs', ...process.argv.slice(2)], { cwd: folder });
// Its own manifest would hide the package's.
rmSync(join(folder, '__test__/tools/package.json'));
run(process.execPath, ['__test__/tools/mock-timers.test.mjs'], { cwd: folder });
console.log(`The programs of ${RELEASE} work.`);
