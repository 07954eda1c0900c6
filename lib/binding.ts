// The only file that touches the native addon.
import type * as Binding from '../binding.js';

export type Adviser = Binding.Adviser;
export type Connection = Binding.Connection;
export type Membership = Binding.Membership;
export type { Declaration, Message, Servers, SharedQuota, SharedRules, SharedUpdate } from '../binding.js';
export const { Adviser, Connection, Membership } = load();

function load(): typeof Binding {
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- an import cannot be caught
    return require('../binding.js') as typeof Binding;
  } catch (cause) {
    // The generated loader blames an npm bug for every failure.
    throw new Error(
      `spillway could not load its native binary for ${process.platform}-${process.arch}. ` +
        'A binary built for another operating system, processor or C library (glibc, musl) does not load here, ' +
        'and a bundler has to leave spillway external or copy its .node file. ' +
        // Without the uninstall, npm finds the package up to date and does nothing.
        'To replace the binary, run `npm uninstall spillway`, and then one of these on this machine:\n' +
        '  npm install --allow-git=root git+file:///path/to/spillway   (builds it; needs Rust, https://rustup.rs)\n' +
        '  npm install /path/to/spillway/spillway-VERSION.tgz   (made by `npm pack` on the same platform)\n' +
        'If it came from a registry, install it from there again, with optional dependencies. ' +
        'In a clone of spillway, run `npm run build`.',
      { cause },
    );
  }
}
