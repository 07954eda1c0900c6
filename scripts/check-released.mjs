// Runs the programs of the released version, taken from git, against this build: its manual, its typed programs, and
// those of its tests that differ from today's. `--list` only names those tests. Other arguments go to `node --test`.
import assert from 'node:assert/strict';
import { copyFileSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import ts from 'typescript';
import { extract, root, run, runTool } from './commands.mjs';
import { compareWith, nodesOf, parse } from './released-differences.mjs';
import { makeFolder, pack } from './scratch.mjs';
import { findTests } from './test-files.mjs';

const RELEASE = 'a9cec87';
const PROGRAMS = ['__test__', 'bench', 'docs', 'examples', 'scripts', 'README.md', 'tsconfig.json'];
const MANUAL = ['docs.test.mjs', 'recipes.test.mjs'];

/**
 * Each of these is a whole `file` of the release, or the `test` of that title in it. Give a title that is a template as it
 * is written, with its `${...}`, and `nth` if the file has several of one title. Where a table makes the tests, name its
 * `entry` in place of a `test`: a property, or the text that a row begins with.
 * There are two reasons to leave something out, and each gives one of them:
 *
 *   { file, test, inside: 'how it reaches inside the package or the repository' }
 *   { file, test, changelog: 'the words of CHANGELOG.md that list the change' }
 */
const LEFT_OUT = [
  { file: 'broken-scheduler.test.mjs', inside: 'It rewrites the commands sent to the addon.' },
  { file: 'platforms.test.mjs', inside: "It compares the repository's release files." },
  {
    file: 'redis-sharing.test.mjs',
    test: 'leave no memory behind',
    inside: "It reads the allocators' pages, over too few handles. Today's has the same bound, over more.",
  },
  {
    file: 'memory.test.mjs',
    test: '200 000 pools dropped without closing give their memory back',
    inside: "It counts on all of a pool's finalizers running in one turn. Today's awaits them, with the same bound.",
  },
  {
    file: 'redis-tls.test.mjs',
    test: "Node's own roots, which are not loaded before they are needed",
    inside: "It replaces the `require` by which the package loads node:tls. Today's replaces `getBuiltinModule`.",
  },
  {
    file: 'dashboard.test.mjs',
    test: 'it tells idle from busy from choking, and on what',
    changelog: 'panel says so when nothing holds a pool back',
  },
  { file: 'manual.test.mjs', inside: "It compares the repository's manual with its types." },
  {
    file: 'shared-key-retries.test.mjs',
    test: 'two keys that call each other do not deadlock, on ${where}',
    changelog: 'There is a new error code, `DEADLOCK`',
  },
  {
    file: 'breaker.test.mjs',
    test: "with 'wait', holds waiters and retries until a probe succeeds",
    changelog: 'A failed probe lets another waiting task be the next probe',
  },
  {
    file: 'nested.test.mjs',
    entry: 'crossed keys',
    changelog: "Only a task's own descendants pass its key's limit",
  },
  {
    file: 'soak.test.mjs',
    test: 'random use of every feature at once keeps the limits and settles everything',
    changelog: 'A child counts with its own weight',
  },
  {
    file: 'soak.test.mjs',
    test: 'a seed plays the same way twice, so that a failure can be replayed',
    changelog: 'A task that outlives its parent no longer keeps other children from borrowing',
  },
  {
    file: 'http-error-log.test.mjs',
    test: '${name} logs refusals and departures by default',
    changelog: 'Koa no longer logs it',
  },
  {
    file: 'breaker.test.mjs',
    test: 'what counts as a failure',
    changelog: 'Running out of time is a failure only if the attempt had enough time',
  },
  {
    file: 'key-limits.test.mjs',
    test: 'overrides the defaults, and is asked when an idle key becomes active',
    changelog: '`limitsFor` is asked whenever a task of its key is submitted or ends',
  },
  {
    file: 'rate.test.mjs',
    test: 'those who wait for the rate are waiters: bounded, evicted and expired',
    changelog: 'cannot let start in time is refused at once',
  },
  { file: 'tracing.test.mjs', entry: 'DEADLINE_EXCEEDED', changelog: 'cannot let start in time is refused at once' },
  {
    file: 'cooldown.test.mjs',
    entry: 'holds above `maxDelay`',
    changelog: 'A cooldown from `retry.after` lasts `maxDelay` at most',
  },
  {
    file: 'resting-retries.test.mjs',
    entry: "its key's slot",
    changelog: 'a retry keeps a key that has only one slot',
  },
  {
    file: 'shared-key-retries.test.mjs',
    test: 'a retry that gave up its slot waits for its key again, and is not refused',
    changelog: 'a retry keeps a key that has only one slot',
  },
  {
    file: 'total-timeout.test.mjs',
    test: 'with it a full queue drops its oldest, and a backlog is served newest first, unless told otherwise',
    changelog: 'a backlog that can be served in time keeps its order',
  },
  {
    file: 'bad-input.test.mjs',
    test: 'a misspelt one is named',
    nth: 2,
    changelog: 'spreads the starts of a rate or a quota',
  },
  ...[
    ['redis-bounds.test.mjs', 'a key with only slots is gone as soon as it is idle'],
    ['redis-leases.test.mjs', "a killed holder's slot comes back when its lease ends"],
    ['redis-leases.test.mjs', 'a holder whose event loop is blocked past the lease keeps its slot'],
    ['redis-leases.test.mjs', 'every key goes after the last member has died'],
    ['redis-lost-keys.test.mjs', 'the loss of \\`${part}\\` is reported, and a running task keeps its key'],
    ['redis-lost-keys.test.mjs', 'the loss of \\`${part}\\` while every member rested is reported on waking'],
    ['redis-connection.test.mjs', 'has version 1, and another is refused and left untouched'],
  ].map(([file, test]) => ({
    file,
    test,
    inside: 'It reads the keys of the old layout. Today it reads the new ones.',
  })),
  ...[
    ['redis-limit.test.mjs', 'a freed slot reaches a process that cannot poll'],
    ['redis-leases.test.mjs', 'a grant that arrives after its waiter was aborted goes back'],
  ].map(([file, test]) => ({ file, test, changelog: 'A process gets slots from Redis only when it asks' })),
];

/** What the released types refused and today's allow: the `@ts-expect-error` of that `comment` goes. */
const NOW_ALLOWED = [
  { file: 'failing.mts', comment: "it is the pool's, and a task has a deadline", changelog: 'its own `totalTimeout`' },
];

/**
 * Helpers that have changed in a way that no test's result depends on. `hash` is from `git hash-object FILE`, so the
 * next change to a helper brings back the released tests that use it.
 */
const HARMLESS = [
  { file: '__test__/support/http.mjs', hash: 'f098cdf997', reason: '`until` pauses between its tries.' },
  { file: '__test__/support/turns.mjs', hash: 'b8007651bc', reason: 'It has gained `realSleep`.' },
  { file: '__test__/support/redis.mjs', hash: 'cdb0a65101', reason: 'It checks that Valkey will run the test.' },
  { file: '__test__/support/postgres.mjs', hash: '2779b18a4d', reason: '`freePort` has moved.' },
  { file: '__test__/support/prometheus.mjs', hash: '360f1fc814', reason: '`freePort` has moved.' },
  { file: 'scripts/commands.mjs', hash: '7858d31a8d', reason: 'It has gained `extract`.' },
];

const inOneLine = (text) => text.replace(/\s+/g, ' ');

function checkReason({ file, inside, changelog }) {
  assert.ok(inside || changelog, `${file} is left out for no reason`);
  if (!changelog) return;
  const listed = inOneLine(readFileSync(join(root, 'CHANGELOG.md'), 'utf8'));
  assert.ok(listed.includes(inOneLine(changelog)), `CHANGELOG.md does not say "${changelog}"`);
}

/** Replaces the function that is called, because a `test` from `onBothKinds` or `t.test` has no `skip`. */
function removeTest(path, title, nth) {
  const source = parse(path);
  const titleOf = (node) => (ts.isTemplateExpression(node) ? node.getText().slice(1, -1) : node.text);
  const calls = nodesOf(source).filter(
    (node) => ts.isCallExpression(node) && node.arguments.length > 1 && titleOf(node.arguments[0]) === title,
  );
  const isFound = nth === undefined ? calls.length === 1 : calls.length >= nth;
  assert.ok(isFound, `${basename(path)} has ${calls.length} tests called "${title}"`);
  const { expression } = calls[(nth ?? 1) - 1];
  writeFileSync(path, `${source.text.slice(0, expression.getStart())}(() => {})${source.text.slice(expression.end)}`);
}

function removeEntry(path, name) {
  const source = parse(path);
  const isRow = (node) => ts.isArrayLiteralExpression(node) && ts.isArrayLiteralExpression(node.parent);
  const nameOf = (node) =>
    (ts.isPropertyAssignment(node) ? node.name : isRow(node) ? node.elements[0] : undefined)?.text;
  const entries = nodesOf(source).filter((node) => nameOf(node) === name);
  assert.equal(entries.length, 1, `${basename(path)} has ${entries.length} entries called "${name}"`);
  writeFileSync(path, `${source.text.slice(0, entries[0].getStart())}...[]${source.text.slice(entries[0].end)}`);
}

// The released programs go inside the unpacked package, where 'spillway' names that package.
const folder = makeFolder('released');
run('tar', ['--extract', '--file', pack(), '--strip-components', '1', '--directory', folder]);
for (const name of PROGRAMS) rmSync(join(folder, name), { recursive: true, force: true });
extract(RELEASE, PROGRAMS, folder);

const tests = new Map(findTests([], folder).map((path) => [basename(path), path]));
for (const file of [...MANUAL, ...LEFT_OUT.map(({ file }) => file)]) {
  assert.ok(tests.has(file), `${RELEASE} has no ${file}`);
}
[...LEFT_OUT, ...NOW_ALLOWED].forEach(checkReason);

const differenceOf = compareWith(folder, HARMLESS);
function reasonToRun(file, path) {
  if (LEFT_OUT.some((each) => each.file === file && (each.test ?? each.entry) === undefined)) return undefined;
  return MANUAL.includes(file) ? 'it runs the manual' : differenceOf(path);
}
const choices = [...tests].map(([file, path]) => ({ file, path, reason: reasonToRun(file, path) }));
for (const { file, test, nth, entry } of LEFT_OUT) {
  if (test !== undefined) removeTest(tests.get(file), test, nth);
  if (entry !== undefined) removeEntry(tests.get(file), entry);
}
for (const { file, path, reason } of choices) {
  if (reason) console.log(`${file}: ${reason}`);
  else rmSync(path);
}
if (process.argv.includes('--list')) process.exit();

mkdirSync(join(root, '.tools'), { recursive: true });
for (const name of ['node_modules', '.tools']) symlinkSync(join(root, name), join(folder, name), 'junction');
const types = join(folder, '__test__/types');
for (const { file, comment } of NOW_ALLOWED) {
  const path = join(types, file);
  writeFileSync(path, readFileSync(path, 'utf8').replace(`// @ts-expect-error -- ${comment}`, ''));
}
for (const copy of ['typed.mts', 'typed.cts']) copyFileSync(join(folder, '__test__/tools/typed.ts'), join(types, copy));
runTool('typescript/bin/tsc', ['--project', types, '--module', 'node16', '--moduleResolution', 'node16']);
run(process.execPath, ['scripts/test.mjs', ...process.argv.slice(2)], { cwd: folder });
// Its own manifest would hide the package's.
rmSync(join(folder, '__test__/tools/package.json'));
run(process.execPath, ['__test__/tools/mock-timers.test.mjs'], { cwd: folder });
console.log(`The programs of ${RELEASE} work.`);
