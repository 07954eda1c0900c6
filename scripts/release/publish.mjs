// node scripts/release/publish.mjs TARBALLS [flags for npm publish, such as --dry-run]
// Publishes what stage.mjs packed, and skips what an earlier run got as far as uploading.
import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isServed, publishedIntegrity, upload } from './npm-client.mjs';
import { main, platforms, refuseIfAny, tarballName } from './packages.mjs';

// npm scans a package before it serves it, which usually takes about five minutes.
const WAIT_SECONDS = Number(process.env.SPILLWAY_RELEASE_WAIT_SECONDS ?? 3600);
const POLL_SECONDS = WAIT_SECONDS / 120;

const [folder, ...flags] = process.argv.slice(2);
if (!folder) refuseIfAny(['Expected the folder of tarballs']);
if (!(WAIT_SECONDS >= 0)) refuseIfAny(['SPILLWAY_RELEASE_WAIT_SECONDS must be a number of seconds']);

const integrityOf = (file) => `sha512-${createHash('sha512').update(readFileSync(file)).digest('base64')}`;

/** Stops at one that is published with other contents, or a moved tag could pair new JavaScript with old binaries. */
function findPublished(packages) {
  const found = packages
    .map((each) => ({ ...each, integrity: publishedIntegrity(each.id, flags) }))
    .filter(({ integrity }) => integrity);
  refuseIfAny(
    found
      .filter(({ tarball, integrity }) => integrity !== integrityOf(tarball))
      .map(({ id }) => `${id} is already published with other contents: release a new version`),
  );
  return new Set(found.map(({ id }) => id));
}

async function untilServed(packages) {
  const deadline = performance.now() + WAIT_SECONDS * 1000;
  let awaited = packages.map(({ id }) => id);
  while ((awaited = awaited.filter((id) => !isServed(id, flags))).length > 0) {
    if (performance.now() >= deadline) {
      refuseIfAny(awaited.map((id) => `${id} is not served after ${WAIT_SECONDS} s: run this again once it is`));
    }
    console.log(`Waiting for the registry to serve ${awaited.join(', ')}`);
    await sleep(POLL_SECONDS * 1000);
  }
}

const packages = [...platforms, main].map((manifest) => ({
  id: `${manifest.name}@${manifest.version}`,
  tarball: resolve(folder, tarballName(manifest)),
}));
refuseIfAny(packages.filter(({ tarball }) => !existsSync(tarball)).map(({ tarball }) => `${tarball} is missing`));
const published = findPublished(packages);

// With no tag given, npm uses `latest` and refuses to move it backwards.
const distTag = /^[\d.]+-/.test(main.version) ? ['--tag', 'next'] : [];

/** Returns false if the registry had it already. */
function publish({ id, tarball }) {
  const isNew = !published.has(id) && upload(tarball, ['--provenance', '--access', 'public', ...distTag, ...flags]);
  if (!isNew) console.log(`${id} is already uploaded`);
  return isNew;
}

const binaries = packages.slice(0, -1);
const uploadedEarlier = binaries.filter((binary) => !publish(binary));
// npm skips an optional dependency that it cannot get, and the user's lockfile then keeps the gap.
if (!flags.includes('--dry-run')) await untilServed(binaries);
// The contents of those that were still being scanned could not be compared before.
findPublished(uploadedEarlier.filter(({ id }) => !published.has(id)));
publish(packages.at(-1));
