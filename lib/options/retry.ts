import { isBadCharge, isRefusal } from '../errors.js';
import type { RetryOptions } from '../types.js';
import {
  checkBoolean,
  checkChoice,
  checkDuration,
  checkFinite,
  checkHook,
  checkLimit,
  checkOptions,
  wrongType,
} from './check.js';
import { COOLDOWN_SCOPES } from './cooldown.js';

/** The default `maxDelay` of a policy that has a cooldown. A server may well ask for a pause of a minute. */
export const COOLDOWN_MAX_DELAY = 120_000;

export interface RetryPolicy {
  readonly retries: number;
  readonly delay: number;
  readonly factor: number;
  readonly maxDelay: number;
  readonly jitter: boolean;
  readonly when: (error: unknown, attempt: number) => boolean;
  readonly after: RetryOptions['after'];
  readonly cooldown: RetryOptions['cooldown'];
  readonly holdSlot: boolean;
}

const NAMES = new Set(['retries', 'delay', 'factor', 'maxDelay', 'jitter', 'when', 'after', 'cooldown', 'holdSlot']);

export function parseRetry(value: number | RetryOptions): RetryPolicy | undefined {
  const options = typeof value === 'object' ? value : { retries: checkLimit('retry', value, 0) };
  checkOptions('retry', options, NAMES);
  const { retries, delay = 100, factor = 2, jitter = true, holdSlot = true, when, after, cooldown } = options;
  const { maxDelay = cooldown === undefined ? 30_000 : COOLDOWN_MAX_DELAY } = options;
  const policy = {
    retries: checkLimit('retry.retries', retries, 0),
    delay: checkDuration('retry.delay', delay),
    factor: checkFinite('retry.factor', factor, 0),
    maxDelay: checkDuration('retry.maxDelay', maxDelay),
    jitter: checkBoolean('retry.jitter', jitter),
    holdSlot: checkBoolean('retry.holdSlot', holdSlot),
    when: checkHook('retry.when', when) ?? isWorthRetrying,
    after: checkHook('retry.after', after),
    cooldown: cooldown === undefined ? undefined : checkChoice('retry.cooldown', cooldown, COOLDOWN_SCOPES),
  };
  if (cooldown !== undefined && after === undefined)
    throw wrongType('retry.after', 'a function, since `retry.cooldown` is set', after);
  return retries === 0 && cooldown === undefined ? undefined : policy;
}

/** Retrying a refusal would add to the overload that caused it. */
function isWorthRetrying(error: unknown): boolean {
  return !isRefusal(error) && !isBadCharge(error);
}
