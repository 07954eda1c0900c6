export const SLOTS = 8;
export const TASK_MS = 2;
export const GAP_MS = 50;

/** The tasks never come near it. */
export const QUOTA = { limit: 1_000_000, interval: 60_000 };
export const ESTIMATE = 300;
export const TOKENS = 100;
