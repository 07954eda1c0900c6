export const SLOTS = 8;
export const CALLERS = 30;
export const TASK_MS = 5;
