// Finds and loads the addon. Bundlers ignore `process.dlopen`, where they would fail on a `require` of the binary.
/* eslint-disable @typescript-eslint/no-require-imports -- an ES module bundle lacks `require`, which must be caught */
import type * as Fs from 'node:fs';
import type * as Module from 'node:module';
import type * as Path from 'node:path';
import { deno } from './deno.js';
import type { Build } from './types.js';

/** Throws if there is none, if it may not be loaded, or in a bundle that has no `require` or `__dirname`. */
export function loadAddon(): Build {
  const fs = require('node:fs') as typeof Fs;
  const platform = platformName();
  const [own, sibling] = pathsByPlatform()[platform] ?? [];
  // A build from source on a platform that is not listed has a name of the same form.
  const local = own ?? [__dirname, `spillway.${platform}.node`].join('/');
  const file = fs.existsSync(local) ? local : (resolvePackage(platform) ?? sibling ?? local);
  if (!fs.existsSync(file)) throw Object.assign(new Error(`There is no binary for ${platform}`), { code: 'ENOENT' });
  const addon = { exports: {} as Build };
  process.dlopen(addon, (require('node:path') as typeof Path).toNamespacedPath(file));
  return addon.exports;
}

/** In this package, and in the platform's own beside it. They are spelt out so that file tracers copy the binary. */
function pathsByPlatform(): Record<string, string[]> {
  const path = require('node:path') as typeof Path;
  return {
    'darwin-arm64': [
      path.join(__dirname, 'spillway.darwin-arm64.node'),
      path.join(__dirname, '../@spillway/core-darwin-arm64/spillway.darwin-arm64.node'),
    ],
    'darwin-x64': [
      path.join(__dirname, 'spillway.darwin-x64.node'),
      path.join(__dirname, '../@spillway/core-darwin-x64/spillway.darwin-x64.node'),
    ],
    'linux-arm64-gnu': [
      path.join(__dirname, 'spillway.linux-arm64-gnu.node'),
      path.join(__dirname, '../@spillway/core-linux-arm64-gnu/spillway.linux-arm64-gnu.node'),
    ],
    'linux-arm64-musl': [
      path.join(__dirname, 'spillway.linux-arm64-musl.node'),
      path.join(__dirname, '../@spillway/core-linux-arm64-musl/spillway.linux-arm64-musl.node'),
    ],
    'linux-x64-gnu': [
      path.join(__dirname, 'spillway.linux-x64-gnu.node'),
      path.join(__dirname, '../@spillway/core-linux-x64-gnu/spillway.linux-x64-gnu.node'),
    ],
    'linux-x64-musl': [
      path.join(__dirname, 'spillway.linux-x64-musl.node'),
      path.join(__dirname, '../@spillway/core-linux-x64-musl/spillway.linux-x64-musl.node'),
    ],
    'win32-arm64-msvc': [
      path.join(__dirname, 'spillway.win32-arm64-msvc.node'),
      path.join(__dirname, '../@spillway/core-win32-arm64-msvc/spillway.win32-arm64-msvc.node'),
    ],
    'win32-x64-msvc': [
      path.join(__dirname, 'spillway.win32-x64-msvc.node'),
      path.join(__dirname, '../@spillway/core-win32-x64-msvc/spillway.win32-x64-msvc.node'),
    ],
  };
}

/** Finds the platform's package wherever the package manager has put it. */
function resolvePackage(platform: string): string | undefined {
  try {
    return (require('node:module') as typeof Module).createRequire(__filename).resolve(`@spillway/core-${platform}`);
  } catch {
    return undefined;
  }
}

function platformName(): string {
  const name = `${process.platform}-${process.arch}`;
  if (process.platform === 'linux') return `${name}-${hasGlibc() ? 'gnu' : 'musl'}`;
  return process.platform === 'win32' ? `${name}-msvc` : name;
}

/** It asks about this process and not the system, which may have both C libraries. */
function hasGlibc(): boolean {
  // Deno would ask for one more permission for each of the ways below.
  if (deno !== undefined) return deno.build.env !== 'musl';
  try {
    return /\/libc(\.so\.6|-2\.\d+\.so)/.test(
      (require('node:fs') as typeof Fs).readFileSync('/proc/self/maps', 'latin1'),
    );
  } catch {
    // A report takes far longer, but needs no permission to read files.
    return 'glibcVersionRuntime' in (process.report.getReport() as { header: object }).header;
  }
}
