// The public types of statistics and events.

/**
 * How a task ended. refused: turned away on arrival, or by the breaker. expired: `maxWait` or `deadline` passed before it
 * started. timedOut: `timeout` or `deadline` passed after. cancelled: by a signal, its batch, `clear` or `close`.
 * More may be added.
 */
export type Outcome = 'fulfilled' | 'failed' | 'timedOut' | 'refused' | 'evicted' | 'expired' | 'cancelled';

export interface Latency {
  count: number;
  mean: number;
  p50: number;
  p95: number;
  p99: number;
  max: number;
}

export interface KindStats {
  /** Since the pool was made. When it is idle, the outcomes add up to `submitted`. */
  totals: Record<Outcome | 'submitted' | 'retries' | 'abandoned', number>;
  /** Over about the last minute. Rates are per second, ratios are shares of the tasks that ended; 0 with no data. */
  recent: {
    /** Submissions that were not refused. */
    enqueueRate: number;
    /** Starts. */
    dequeueRate: number;
    /** failed. */
    errorRatio: number;
    /** timedOut. */
    timeoutRatio: number;
    /** refused, evicted and expired together. */
    refusalRatio: number;
    /** Submission to start. */
    wait: Latency;
    /** Start to end. */
    run: Latency;
    /** Submission to end, of tasks that started. */
    total: Latency;
  };
}

export interface PoolStats extends KindStats {
  name: string;
  concurrency: number;
  maxQueue: number;
  running: number;
  queued: number;
  /** How long the oldest waiter has waited; 0 with none. */
  oldestWait: number;
  kinds: Record<string, KindStats>;
}

/** Plain data for a structured log. Instants are epoch ms; `concurrency` and `running` are as at its start. */
export interface TaskRecord {
  pool: string;
  /** As in statistics. */
  kind: string;
  key: string | undefined;
  priority: number;
  outcome: Outcome;
  error: unknown;
  attempts: number;
  submittedAt: number;
  startedAt: number | undefined;
  endedAt: number;
  concurrency: number;
  running: number;
}

/** Free while nobody listens. Task events fire in the submitter's context. A listener that throws harms no task. */
export interface PoolEvents {
  settled: [record: TaskRecord];
  /** `attempt` has failed with `error`, and the next comes after `delay`. */
  retry: [event: { pool: string; kind: string; attempt: number; delay: number; error: unknown }];
  /** `reason` is 'set', or from `adaptive`: 'headroom', 'latency', 'overload' or 'probe'. */
  concurrency: [event: { pool: string; from: number; to: number; reason: string }];
  /** It is 'half-open' from when a probe is let through. `key` is set for a breaker with `per: 'key'`. */
  breaker: [event: { pool: string; key: string | undefined; state: 'open' | 'half-open' | 'closed' }];
}
