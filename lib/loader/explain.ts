// Says why the addon did not load, and what to do about it.
import type * as Fs from 'node:fs';
import { deno } from './deno.js';

const ALLOW =
  'Node does not allow addons here. Start it without --no-addons, and with --allow-addons if it has --permission.';

const ALLOW_IN_DENO = 'Deno does not allow addons here. Start it with --allow-ffi and --allow-read.';

const UNBUNDLE =
  'It has been bundled, and a bundle cannot hold the addon. Keep spillway out of the bundle, and deploy node_modules:\n' +
  "  Next: serverExternalPackages: ['spillway']\n" +
  '  esbuild: --external:spillway\n' +
  "  Vite: ssr: { external: ['spillway'] }\n" +
  "  webpack and others: list 'spillway' as external";

const REINSTALL =
  // Without the uninstall, npm finds the package up to date and does nothing.
  'To replace the binary, run `npm uninstall spillway`, and then one of these on this machine:\n' +
  '  npm install --allow-git=root git+file:///path/to/spillway   (builds it; needs Rust, https://rustup.rs)\n' +
  '  npm install /path/to/spillway/spillway-VERSION.tgz   (made by `npm pack` on the same platform)\n' +
  'If it came from a registry, install it from there again, with optional dependencies. ' +
  'In a clone of spillway, run `npm run build`.';

/** `error` is what `loadAddon` threw. */
export function explain(error: unknown): string {
  const { code, message } = error as NodeJS.ErrnoException;
  if (code === 'ERR_DLOPEN_DISABLED') return ALLOW;
  if (['ffi', 'read'].some((name) => deno && deno.permissions.querySync({ name }).state !== 'granted'))
    return ALLOW_IN_DENO;
  if (code !== 'ERR_DLOPEN_FAILED' && isBundled()) return UNBUNDLE;
  if (code === 'ENOENT') return `${message}. ${REINSTALL}`;
  if (code !== 'ERR_DLOPEN_FAILED') return `The addon could not be loaded: ${message}`;
  return `The binary for ${process.platform}-${process.arch} did not load (${message}). ${REINSTALL}`;
}

/** A bundler gives this code the bundle's name, a path that does not exist, or neither `__filename` nor `require`. */
function isBundled(): boolean {
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- its absence must be caught
    return !/[\\/]binding\.js$/.test(__filename) || !(require('node:fs') as typeof Fs).existsSync(__filename);
  } catch {
    return true;
  }
}
