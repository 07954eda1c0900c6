import { PoolError } from '../errors.js';
import type { RetryOptions } from '../types.js';
import {
  checkBoolean,
  checkDuration,
  checkFinite,
  checkHook,
  checkLimit,
  checkNotAsync,
  checkOptions,
} from './check.js';

export interface RetryPolicy {
  readonly retries: number;
  readonly delay: number;
  readonly factor: number;
  readonly maxDelay: number;
  readonly jitter: boolean;
  readonly when: (error: unknown, attempt: number) => boolean;
  readonly after: RetryOptions['after'];
}

const NAMES = new Set(['retries', 'delay', 'factor', 'maxDelay', 'jitter', 'when', 'after']);

export function parseRetry(value: number | RetryOptions): RetryPolicy | undefined {
  const options = typeof value === 'object' ? value : { retries: checkLimit('retry', value, 0) };
  checkOptions('retry', options, NAMES);
  const { retries, delay = 100, factor = 2, maxDelay = 30_000, jitter = true, when, after } = options;
  const policy = {
    retries: checkLimit('retry.retries', retries, 0),
    delay: checkDuration('retry.delay', delay),
    factor: checkFinite('retry.factor', factor, 0),
    maxDelay: checkDuration('retry.maxDelay', maxDelay),
    jitter: checkBoolean('retry.jitter', jitter),
    when: checkHook('retry.when', when) ?? isNoRefusal,
    after: checkHook('retry.after', after),
  };
  return retries === 0 ? undefined : policy;
}

/** Retrying a refusal would add to the overload that caused it. */
function isNoRefusal(error: unknown): boolean {
  return !(error instanceof PoolError) || error.started || error.code === 'TASK_TIMEOUT';
}

/** Reads what `after` returned as milliseconds, if it is usable. */
export function exactPause(after: unknown): number | undefined {
  checkNotAsync('retry.after', 'milliseconds or a Retry-After header', after);
  if (typeof after === 'number') return after >= 0 ? after : undefined;
  if (typeof after !== 'string') return undefined;
  const text = after.trim();
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text) * 1000;
  // Date.parse finds a date in almost anything, such as '-5'. The oldest HTTP format leaves its GMT unsaid.
  if (!/\d:\d\d:\d\d/.test(text)) return undefined;
  const instant = Date.parse(/:\d\d \d{4}$/.test(text) ? `${text} GMT` : text);
  return Number.isNaN(instant) ? undefined : Math.max(0, instant - Date.now());
}
