// What the core needs of the parts that are built on it, so that it imports none of them.
import type { Terms } from '../options/terms.js';
import type { Circuit, KeyOverrides, Outcome, Rejection } from '../protocol.js';
import type { Driver } from './driver.js';
import type { Run } from './run.js';

/** A pool's events. */
export interface Observer {
  readonly wantsRecords: boolean;
  /** Returns the function that announces it. */
  recordRun(run: Run, terms: Terms, outcome: Outcome, error: unknown): (() => void) | undefined;
  /** A task has ended that never had a slot. */
  turnedAway(terms: Terms, key: string | undefined, outcome: Outcome, error: unknown, rejection?: Rejection): void;
  /** Makes an attempt, by `invoke`. Only while the driver `wrapsCalls`. */
  call(run: Run, terms: Terms, invoke: () => unknown): unknown;
  retry(run: Run, terms: Terms, outcome: Outcome, delay: number): void;
  /** The limit may have moved. */
  concurrency(reason: string): void;
  breaker(key: string | undefined, circuit: Circuit): void;
}

export interface SharedKey {
  readonly name: number[];
  readonly overrides: KeyOverrides | undefined;
}

/** This thread's handle on a shared limit. */
export interface SharedHandle {
  readonly name: string;
  attach(pool: Driver): void;
  /** By the rules in force. */
  readonly hasKeys: boolean;
  /** Whether `describeKey` calls a hook of the user's, which may throw. */
  readonly asksForKeys: boolean;
  /** Goes up when that hook is replaced. */
  readonly keyRules: number;
  describeKey(key: string): SharedKey;
  hasQuota(name: string): boolean;
  /** All the pool's quotas, by number. */
  nameQuotas(pool: Driver, names: readonly string[]): void;
  coolDownAll(duration: number): void;
  /** Calls back once the limit has all that was given back so far, or is out of reach. */
  afterReturns(callback: () => void): void;
  /** Whether it has work or a flush ahead of it. */
  noteBusy(pool: Driver, busy: boolean): void;
  /** Whether it awaits a permit. */
  noteWaiting(pool: Driver, waiting: boolean): void;
}

/** Whoever waits on the pool as a whole. */
export interface Watcher {
  /** Called after each flush. Returns whether anyone still waits. */
  check(): boolean;
  /** When to check again, even if nothing else happens. */
  readonly checkAt: number;
}
