// node scripts/release/stage.mjs BINARIES TARBALLS
// Packs the built checkout, and each binary in the folder BINARIES, as they are to be published.
import { spawnSync } from 'node:child_process';
import { copyFileSync, cpSync, mkdirSync, mkdtempSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, relative, resolve } from 'node:path';
import { npm, root } from '../commands.mjs';
import { main, platforms, refuseIfAny } from './packages.mjs';

const NOT_COPIED = /^(\.git|\.tools|node_modules|target)$|\.node$/;

const folders = process.argv.slice(2).map((folder) => resolve(folder));
if (folders.length !== 2) refuseIfAny(['Expected a folder of binaries and a folder for the tarballs']);
const [binaries, tarballs] = folders;
const { GITHUB_SERVER_URL, GITHUB_REPOSITORY, GITHUB_REF_TYPE, GITHUB_REF_NAME } = process.env;

function* problems() {
  if (!GITHUB_SERVER_URL || !GITHUB_REPOSITORY) {
    yield 'GITHUB_SERVER_URL and GITHUB_REPOSITORY must name the repository, for provenance';
  }
  if (GITHUB_REF_TYPE === 'tag' && GITHUB_REF_NAME !== `v${main.version}`) {
    yield `The tag is ${GITHUB_REF_NAME}, but ${main.name} is at ${main.version}`;
  }
  if (isMissing(join(root, main.main))) yield `${main.main} is missing: run \`npm run build\``;
  else if (!runsOnWasm())
    yield 'The build has no working WebAssembly: add the target wasm32-unknown-unknown, and build again';
  for (const { name, version, main: binary } of platforms) {
    if (version !== main.version) yield `${name} is at ${version}, but ${main.name} is at ${main.version}`;
    if (isMissing(join(binaries, binary))) yield `${binary} is missing or empty`;
  }
}

const isMissing = (file) => !statSync(file, { throwIfNoEntry: false })?.size;

function runsOnWasm() {
  const program = `const { backend, mapLimit } = require('./'); mapLimit([backend], 1, (name) => console.log(name));`;
  const options = { cwd: root, encoding: 'utf8', timeout: 60_000 };
  return spawnSync(process.execPath, ['--no-addons', '--eval', program], options).stdout === 'wasm\n';
}

refuseIfAny([...problems()]);

const scratch = mkdtempSync(join(tmpdir(), 'spillway-stage-'));
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));

function writeManifest(folder, manifest) {
  // The registry refuses provenance from any repository but the one that the manifest names.
  const repository = { type: 'git', url: `git+${GITHUB_SERVER_URL}/${GITHUB_REPOSITORY}.git` };
  writeFileSync(join(folder, 'package.json'), `${JSON.stringify({ ...manifest, repository }, null, 2)}\n`);
}

function stagePlatform(manifest) {
  const folder = join(scratch, manifest.name);
  mkdirSync(folder, { recursive: true });
  copyFileSync(join(binaries, manifest.main), join(folder, manifest.main));
  copyFileSync(join(root, 'LICENSE'), join(folder, 'LICENSE'));
  writeManifest(folder, manifest);
  return folder;
}

function stageMain() {
  const folder = join(scratch, main.name);
  cpSync(root, folder, { recursive: true, filter: (path) => !NOT_COPIED.test(relative(root, path)) });
  writeManifest(folder, {
    ...main,
    // `prepare` would build a binary into the package again.
    scripts: undefined,
    devDependencies: undefined,
    optionalDependencies: Object.fromEntries(platforms.map(({ name, version }) => [name, version])),
  });
  return folder;
}

mkdirSync(tarballs, { recursive: true });
npm(['pack', ...platforms.map(stagePlatform), stageMain(), '--pack-destination', tarballs], { cwd: scratch });
