import type * as Binding from '../../binding.js';

export interface Connection extends Binding.Connection {
  /** How many times WebAssembly has trapped. Each trap takes every pool that was open with it. */
  readonly traps?: number;
}

/** What each build of the core offers. */
export interface Build {
  readonly Connection: new () => Connection;
  readonly Membership: Pick<typeof Binding.Membership, 'ofProcess' | 'ofRedis' | 'awaitDepartures'>;
}

export interface Loaded extends Build {
  readonly backend: 'native' | 'wasm';
}
