import { isRefusal } from '../errors.js';
import type { RetryOptions } from '../types.js';
import {
  checkBoolean,
  checkChoice,
  checkDuration,
  checkFinite,
  checkHook,
  checkLimit,
  checkNotAsync,
  checkOptions,
  checkString,
  wrongNumber,
  wrongType,
} from './check.js';

/** The default `maxDelay` of a policy that has a cooldown. */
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
const KEY_OPTIONS = new Set(['key']);
const COOLDOWNS = { key: 'key', pool: 'pool', shared: 'shared' } as const;

export function parseRetry(value: number | RetryOptions): RetryPolicy | undefined {
  const options = typeof value === 'object' ? value : { retries: checkLimit('retry', value, 0) };
  checkOptions('retry', options, NAMES);
  const { retries, delay = 100, factor = 2, jitter = true, holdSlot = true, when, after, cooldown } = options;
  // Those who set a cooldown are told to wait by the minute.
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
    cooldown: cooldown === undefined ? undefined : checkChoice('retry.cooldown', cooldown, COOLDOWNS),
  };
  if (cooldown !== undefined && after === undefined)
    throw wrongType('retry.after', 'a function, since `retry.cooldown` is set', after);
  return retries === 0 && cooldown === undefined ? undefined : policy;
}

const badCharges = new WeakSet<Error>();

/** For an error of `charge`. The call has been made and paid for by then, and another would end the same way. */
export function asBadCharge(error: unknown): unknown {
  if (error instanceof Error) badCharges.add(error);
  return error;
}

export function isBadCharge(error: unknown): boolean {
  return badCharges.has(error as Error);
}

/** Retrying a refusal would add to the overload that caused it. */
function isWorthRetrying(error: unknown): boolean {
  return !isRefusal(error) && !isBadCharge(error);
}

export function parseCooldown(
  duration: unknown,
  options?: { key?: string | undefined },
): { pause: number; key: string | undefined } {
  return { pause: checkCooldown(duration), key: parseKeyOption(options) };
}

export function parseKeyOption(options: { key?: string | undefined } = {}): string | undefined {
  checkOptions('options', options, KEY_OPTIONS);
  return options.key === undefined ? undefined : checkString('key', options.key);
}

function checkCooldown(duration: unknown): number {
  const pause = typeof duration === 'object' ? undefined : exactPause(duration);
  if (pause !== undefined && pause < Infinity) return pause;
  throw wrongNumber('duration', 'a finite number of milliseconds from 0, or a Retry-After header', duration);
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
