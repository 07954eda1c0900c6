// What a release asks of the registry. It goes through npm, which knows the registry's address and the login.
import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { refuseIfAny } from './packages.mjs';

const npm = (args) => spawnSync('npm', args, { encoding: 'utf8' });

/** Undefined if the registry does not list that version. */
export function publishedIntegrity(id, flags) {
  const { stdout } = npm(['view', id, 'dist.integrity', '--json', ...flags]);
  // npm 12 answers with a list, even of one.
  const [answer] = [JSON.parse(stdout)].flat();
  if (!answer.error) return answer;
  if (answer.error.code !== 'E404') refuseIfAny([`Could not look up ${id}: ${answer.error.summary}`]);
}

/** Downloads it as an install would. The cache is a new one, since `npm publish` leaves the tarball in its own. */
export function isServed(id, flags) {
  const cache = mkdtempSync(join(tmpdir(), 'spillway-cache-'));
  const { status } = npm(['cache', 'add', id, '--cache', cache, ...flags]);
  rmSync(cache, { recursive: true });
  return status === 0;
}

/** Returns false if the registry has that version already. While it scans one, only this refusal shows that. */
export function upload(tarball, flags) {
  const { status, stdout, stderr } = npm(['publish', tarball, ...flags]);
  if (status !== 0 && /cannot publish over (the )?previously (staged|published)/i.test(stderr)) return false;
  process.stdout.write(stdout);
  process.stderr.write(stderr);
  if (status !== 0) refuseIfAny([`Could not publish ${tarball}`]);
  return true;
}
