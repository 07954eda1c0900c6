export const NAME = 'failover';
export const PROCESSES = 3;
export const SLOTS = 12;
export const LEASE = 10_000;
export const CALLERS = 20;
export const TASK_MS = 20;
