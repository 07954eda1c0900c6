// This becomes `/binding.js`. It loads the addon if it can, and else the same core as WebAssembly.
import type * as Zlib from 'node:zlib';
import { loadAddon } from './addon.js';
import { explain } from './explain.js';
import type { Loaded } from './types.js';
import { connectionTo } from './wasm.js';

export const { backend, Connection, Membership } = load();

function load(): Loaded {
  try {
    return { ...loadAddon(), backend: 'native' };
  } catch (cause) {
    return loadWasm(cause);
  }
}

/** `cause` is why the addon did not load. */
function loadWasm(cause: unknown): Loaded {
  const refuse = (name: string) => (): never => {
    throw new Error(`${name} needs spillway's native addon, but spillway runs on WebAssembly. ${explain(cause)}`, {
      cause,
    });
  };
  return {
    backend: 'wasm',
    Connection: connectionTo(compile(cause)),
    Membership: { ofProcess: refuse('processLimit'), ofRedis: refuse('redisLimit'), awaitDepartures() {} },
  };
}

function compile(addonError: unknown): WebAssembly.Module {
  try {
    /* eslint-disable @typescript-eslint/no-require-imports -- a process that has the addon reads neither */
    const zlib = process.getBuiltinModule?.('node:zlib') ?? (require('node:zlib') as typeof Zlib);
    return new WebAssembly.Module(zlib.inflateSync(Buffer.from(require('./dist/wasm.js') as string, 'base64')));
    /* eslint-enable @typescript-eslint/no-require-imports */
  } catch (cause) {
    const reason = (cause as Error).message.split('\n')[0];
    throw new Error(`spillway could load neither its addon nor its WebAssembly (${reason}). ${explain(addonError)}`, {
      cause,
    });
  }
}
