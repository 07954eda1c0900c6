export const PROCESSES = 3;
export const CALLERS = 10;
export const TASK_MS = 20;

/** rate-limiter-flexible counts in whole seconds. */
export const QUOTA = { limit: 500_000, interval: 1000 };
