// The only file that loads the Rust core. `/binding.js` is built from `loader/`, and picks the addon or WebAssembly.
import type * as Binding from '../binding.js';
import type { Loaded } from './loader/types.js';

export type Membership = Binding.Membership;
export type { Declaration, Message, Servers, SharedQuota, SharedRules, SharedUpdate } from '../binding.js';

// eslint-disable-next-line @typescript-eslint/no-require-imports -- it stays a file of its own, beside the addon
const loaded = require('../binding.js') as Loaded;

export const { Connection, Membership } = loaded;

/** Which build of the core was loaded. With 'wasm', `processLimit` and `redisLimit` throw, and say how to get the other. */
export const backend: 'native' | 'wasm' = loaded.backend;
