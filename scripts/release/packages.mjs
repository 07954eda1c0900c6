// The packages that make up a release.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { root } from '../commands.mjs';

const manifestIn = (...folder) => JSON.parse(readFileSync(join(root, ...folder, 'package.json'), 'utf8'));

export const main = manifestIn();
export const platforms = readdirSync(join(root, 'npm')).map((platform) => manifestIn('npm', platform));

/** As `npm pack` names it: `@scope/name` becomes `scope-name`. */
export const tarballName = ({ name, version }) => `${name.replace(/^@(.+)\//, '$1-')}-${version}.tgz`;

/** Ends the process if there are any problems, and names them all. */
export function refuseIfAny(problems) {
  if (problems.length === 0) return;
  console.error(['Refusing to release:', ...problems].join('\n  '));
  process.exit(1);
}
