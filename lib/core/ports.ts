// What the core needs of the parts that are built on it, so that it imports none of them.
import type { CheckedOptions } from '../options/task.js';
import type { Blocker, Circuit, Outcome, Rejection, SharedKeySettings } from '../protocol.js';

/** What can be seen of a task that has started. */
export interface RunInfo {
  readonly id: number;
  readonly options: CheckedOptions;
  /** An item's may differ from those in its batch's options. */
  readonly key: string | undefined;
  readonly weight: number;
  readonly attempts: number;
  readonly state: 'running' | 'backing-off' | 'overrunning';
  readonly submittedAt: number;
  /** When it was first called. */
  readonly startedAt: number;
  /** How many tasks ran when it started, and the pool's limit then. */
  readonly running: number;
  readonly concurrency: number;
  readonly waitedFor: Blocker | undefined;
  /** Why it could not go on, if a cooldown had caught it. */
  readonly rejection: Rejection | undefined;
  /** The error of the attempt before. */
  readonly lastError: unknown;
}

/** An attempt's call, as the scheduler has logged it against the quotas. */
export interface LoggedCall {
  readonly key: string | undefined;
  readonly calledAt: number | undefined;
  /** For each quota: the estimate, less any refund. */
  costAtCall(): number[];
}

/** A pool's events. */
export interface Observer {
  readonly wantsRecords: boolean;
  readonly isTracing: boolean;
  /** Returns the function that announces it. */
  recordRun(run: RunInfo, outcome: Outcome, error: unknown): (() => void) | undefined;
  /** A task has ended that never had a slot. */
  turnedAway(
    options: CheckedOptions,
    key: string | undefined,
    outcome: Outcome,
    error: unknown,
    rejection?: Rejection,
  ): void;
  /** Makes an attempt, by `invoke`, within a span. */
  trace(run: RunInfo, invoke: () => unknown): unknown;
  retry(run: RunInfo, outcome: Outcome, delay: number): void;
  /** The limit may have moved. */
  concurrency(reason: string): void;
  breaker(key: string | undefined, circuit: Circuit): void;
}

/** A pool, as its shared limit reaches it. */
export interface SharingPool {
  readonly id: number;
  /** Exchanges news with the limit now. */
  sync(): void;
  /** The same, in a microtask. */
  wake(): void;
  /** The same as `sync`, but it collects every permit that has been granted, and not only that of the next call. */
  collectAll(): void;
  /** The limit has begun a cooldown, which must also catch the attempts that have their permits. */
  noteSharedCooldown(duration: number, key: string | undefined): void;
}

/** This thread's handle on a shared limit. */
export interface SharedHandle {
  readonly name: string;
  /** Returns false if the limit is closed. */
  attach(pool: SharingPool): boolean;
  /** Whether the rules in force have `perKey`. */
  readonly hasKeys: boolean;
  /** Whether `describeKey` calls a hook of the user's, which may throw. */
  readonly asksForKeys: boolean;
  /** `name` is the key's name from an earlier answer, which saves working it out again. */
  describeKey(key: string, name: SharedKeySettings['name'] | undefined): SharedKeySettings;
  hasQuota(name: string): boolean;
  /** Tells it all the pool's quotas, by number. */
  nameQuotas(pool: SharingPool, names: readonly string[]): void;
  coolDownAll(duration: number): void;
  /** Calls back once the limit has all that was given back so far, or is out of reach. */
  afterReturns(callback: () => void): void;
  noteActivity(pool: SharingPool, isBusy: boolean, awaitsPermits: boolean): void;
}
