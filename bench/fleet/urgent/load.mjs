export const SLOTS = 8;
export const BULK_PROCESSES = 3;
/** More than there are slots, so the urgent process asks for all of them. */
export const CALLERS = 30;
export const TASK_MS = 20;
