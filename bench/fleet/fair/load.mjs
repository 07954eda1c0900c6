/** The tenant `small` sends through the first process, and `large` through the others. */
export const PROCESSES = 6;
export const CALLERS = 20;
export const TASK_MS = 5;

/** Either tenant alone could spend it, even at the lowest cost. */
export const QUOTA = { limit: 1000, interval: 1000 };

/** The least and the most that a task of each tenant costs. */
export const variants = [
  { variant: 'costs of 1–10', costs: { small: [1, 10], large: [1, 10] } },
  { variant: '1 against 10', costs: { small: [1, 1], large: [10, 10] } },
  { variant: '10 against 1', costs: { small: [10, 10], large: [1, 1] } },
];
