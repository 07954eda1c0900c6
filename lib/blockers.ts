import type { Blocker as Code } from './protocol.js';

/**
 * What holds a task back. 'concurrency': the slots of its pool or batch. 'key': the slots, rate or quotas of its key,
 * in the pool or a shared limit. 'shared': the rest of a shared limit. More may be added.
 */
export type Blocker =
  'concurrency' | 'key' | 'rate' | 'quota' | 'shared' | 'paused' | 'cooldown' | 'breaker' | 'eventLoop';

/** @internal By the scheduler's numbers. */
export const BLOCKERS = [
  'paused',
  'concurrency',
  'cooldown',
  'breaker',
  'rate',
  'quota',
  'shared',
  'key',
  'eventLoop',
] as const;

/** @internal */
export function blockerOf(code: Code | undefined): Blocker | undefined {
  return code === undefined ? undefined : BLOCKERS[code];
}
