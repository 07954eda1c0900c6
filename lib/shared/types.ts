// The public types of limits wider than one pool.
import type { EventEmitter } from 'node:events';
import type { KeyLimits, Quotas, Rate, Remainders } from '../limit-types.js';

export type SharedKeyLimits = Pick<KeyLimits, 'concurrency' | 'rate' | 'quotas' | 'share'>;

export interface SharedLimitOptions {
  concurrency: number;
  rate?: Rate | undefined;
  /** Like a pool's quotas, but counted over all members. Tasks pay with `cost` and `charge`. */
  quotas?: Quotas | undefined;
  /** Limits for each `key`, counted over all members. A key at its limit delays no other. */
  perKey?:
    | (SharedKeyLimits & {
        /** As a pool's, over every member: a key gains nothing by more processes, or costlier tasks. Default: false. */
        fair?: boolean | undefined;
        /** Overrides for one key. It is asked in the thread of the task, so give every member the same one. */
        limitsFor?: ((key: string) => SharedKeyLimits | undefined) | undefined;
      })
    | undefined;
}

/**
 * Whoever uses the same name shares it, and the newest change applies to all. A declaration that repeats the
 * last one is no change, so a restart does not undo an `update`. Only this package's functions make one.
 */
export interface SharedLimit {
  readonly name: string;
  /** What is left out stays as it is, and null removes it. `quotas` and `perKey` are each replaced as a whole. */
  update(options: {
    concurrency?: number | undefined;
    rate?: Rate | null | undefined;
    quotas?: Quotas | null | undefined;
    perKey?: SharedLimitOptions['perKey'] | null;
  }): Promise<void>;
  /**
   * Like a pool's cooldown, but for every member. If Redis is out of reach it rejects, and applies in this process
   * until Redis can be told.
   */
  cooldown(duration: number | string, options?: { key?: string | undefined }): Promise<void>;
  /** Ends the limit's cooldown now, or one key's, for every member. It rejects if Redis is out of reach. */
  clearCooldown(options?: { key?: string | undefined }): Promise<void>;
  /** Like a pool's, but counted over all members. It rejects if Redis is out of reach. */
  remaining(options?: { key?: string | undefined }): Promise<Remainders>;
  /** Gives back its permits and leaves. Its pools then refuse work with POOL_CLOSED. */
  close(): Promise<void>;
  /** The figures are summed over every pool that uses it, in every thread or process. `running` counts weight. */
  stats(): Promise<{ concurrency: number; running: number; queued: number; oldestWait: number; members: number }>;
}

export interface RedisLimitOptions extends SharedLimitOptions {
  /**
   * `redis://` or `valkey://`, or `rediss://` or `valkeys://` for TLS, with user, password and database. Several are
   * tried in order. A cluster needs no option: name any of its nodes. No default.
   */
  url: string | readonly string[];
  /** The hosts in `url` are Sentinels. The credentials in `url` are the primary's, and these are the Sentinels'. */
  sentinel?: { name: string; username?: string | undefined; password?: string | undefined } | undefined;
  /** PEM certificates to trust for TLS. Default: those that Node trusts, and the system's. */
  ca?: string | undefined;
  /** As in node:tls. `cert` and `key` are PEM text. `rejectUnauthorized` defaults to true. */
  tls?: { cert?: string | undefined; key?: string | undefined; rejectUnauthorized?: boolean | undefined } | undefined;
  /** A dead member's permits come back within this time. From 100; default 10 000. */
  lease?: number | undefined;
  /**
   * Permits this process may use on its own while Redis is out of reach. Required, because either answer can
   * hurt. With 0 nothing starts, and a running task whose lease runs out is aborted with LEASE_LOST.
   */
  fallbackConcurrency: number;
}

export interface RedisLimitEvents {
  unavailable: [error: Error];
  available: [];
}

export type RedisLimit = SharedLimit & EventEmitter<RedisLimitEvents>;
