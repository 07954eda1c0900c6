// The public names of the scheduler's numbers.

/** By `Outcome`. */
export const OUTCOMES = ['fulfilled', 'failed', 'timedOut', 'refused', 'evicted', 'expired', 'cancelled'] as const;
/** By `Circuit`. */
export const CIRCUITS = ['closed', 'open', 'half-open'] as const;
