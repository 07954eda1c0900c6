import { resolve } from 'node:path';
import { root } from './commands.mjs';

/**
 * The environment for a further release build whose speed is not tested. All of them share one target folder, so the
 * dependencies are compiled once. Run them one at a time: each leaves its binary in the same place.
 */
export const QUICK_BUILD = {
  CARGO_TARGET_DIR: resolve(root, process.env.CARGO_TARGET_DIR ?? 'target', 'quick'),
  CARGO_PROFILE_RELEASE_OPT_LEVEL: '0',
  CARGO_PROFILE_WASM_OPT_LEVEL: '0',
  CARGO_PROFILE_RELEASE_LTO: 'off',
  CARGO_PROFILE_RELEASE_CODEGEN_UNITS: '16',
};
