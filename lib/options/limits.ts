// The checks that pools and shared limits have in common.
import type { Rate } from '../types.js';
import { checkInterval, checkLimit, checkOptions, wrongNumber, wrongType } from './check.js';

export type CheckedRate = Readonly<{ limit: number; interval: number; burst?: number }>;

const RATE_OPTIONS = new Set(['limit', 'interval', 'burst']);

export const checkConcurrency = (value: unknown): number => checkLimit('concurrency', value, 1);
export const checkMaxQueue = (value: unknown): number => checkLimit('maxQueue', value, 0);

export function checkName(name: unknown): void {
  // Half of a surrogate pair would reach Rust as U+FFFD, and two names would become one.
  if (typeof name !== 'string' || name === '' || /\p{Surrogate}/u.test(name)) {
    throw wrongType('name', 'a string of Unicode text, not empty', name);
  }
}

export function checkRate(rate: Rate | undefined, name = 'rate'): CheckedRate | undefined {
  if (rate === undefined) return undefined;
  checkOptions(name, rate, RATE_OPTIONS);
  const { limit, interval, burst } = rate;
  checkLimit(`${name}.limit`, limit, 1);
  checkInterval(`${name}.interval`, interval);
  if (burst === undefined) return Object.freeze({ limit, interval });
  if (!Number.isFinite(burst) || burst <= 0 || burst > limit) {
    throw wrongNumber(`${name}.burst`, `a finite number above 0, up to \`limit\` (${limit})`, burst);
  }
  return Object.freeze({ limit, interval, burst });
}
