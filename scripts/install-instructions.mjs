// What the README tells a user to type, so that the checks try those very words.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { root } from './commands.mjs';

const readme = readFileSync(join(root, 'README.md'), 'utf8');

function findInReadme(pattern) {
  const match = readme.match(pattern);
  assert.ok(match, `README.md has nothing that matches ${pattern}`);
  return match[0];
}

export const GIT_LINE = findInReadme(/^npm install .*git\+file:.*/m);
export const TARBALL_LINE = findInReadme(/^npm install .*\.tgz$/m);
export const NPMRC_FOR_GIT = findInReadme(/[\w-]+=\w+(?=`\s+in\s+your\s+project's\s+`\.npmrc`)/);

/** The arguments that `line` gives npm, with `path` where a user would put their own. */
export function argumentsOf(line, path) {
  const [, ...words] = line.split(' ');
  return words.map((word) => word.replace('/path/to/spillway', () => path));
}
