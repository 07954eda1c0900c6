import { existsSync, readdirSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { root } from './commands.mjs';

/** These need more than this build, and each has a script named check-FOLDER.mjs to run it. */
const RUN_ELSEWHERE = ['bundlers', 'tools', 'upgrade'];

function testsIn(path) {
  if (!statSync(path).isDirectory()) return path.endsWith('.test.mjs') ? [path] : [];
  return readdirSync(path).flatMap((name) => testsIn(join(path, name)));
}

/** The test files at these `paths`, or else all of them. A path may start from __test__/. */
export function findTests(paths = [], checkout = root) {
  const folder = join(checkout, '__test__');
  const names = paths.length > 0 ? paths : readdirSync(folder).filter((name) => !RUN_ELSEWHERE.includes(name));
  const locate = (name) => (existsSync(resolve(folder, name)) ? resolve(folder, name) : resolve(name));
  return [...new Set(names.map(locate).flatMap(testsIn))];
}
