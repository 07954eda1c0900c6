// The public types that describe a limit, whether it is a pool's own or shared.

/** At most `limit` attempts, retries included, start in any window of `interval`. */
export interface Rate {
  limit: number;
  interval: number;
  /**
   * Spreads starts evenly, as a token bucket does: at most this much at once, and then `limit` for each `interval`. The
   * window still holds. A start that costs more than `burst` waits for a full bucket, and the rest is owed, up to `limit`.
   * Above 0, and at most `limit`. Default: no spreading.
   */
  burst?: number | undefined;
}

/** What is left of a rate or a quota. */
export interface Remaining {
  limit: number;
  remaining: number;
  /** Until all of it is free again. */
  resetMs: number;
}

export interface Remainders {
  rate: Remaining | undefined;
  quotas: Record<string, Remaining>;
}

/** Rates by name, of which a pool may use 8 in its life. In each, a start counts for its `cost`. */
export type Quotas = Readonly<Record<string, Rate>>;

/** Amounts by quota name: finite numbers from 0. A quota that is not named costs 1. */
export type Cost = Readonly<Record<string, number>>;

export interface KeyLimits {
  /** Default Infinity. */
  concurrency?: number | undefined;
  /** Default Infinity. */
  maxQueue?: number | undefined;
  /** A key's use is remembered until it no longer matters, even while the key is idle. Then it takes no memory. */
  rate?: Rate | undefined;
  quotas?: Quotas | undefined;
  /** With `fair`: its size beside other keys. Above 0. Default 1. */
  share?: number | undefined;
}
