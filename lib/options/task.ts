import { types } from 'node:util';
import { now } from '../clock.js';
import type { Cost, TaskOptions } from '../types.js';
import {
  checkCount,
  checkDuration,
  checkFinite,
  checkOptions,
  checkSignal,
  checkString,
  checkTimeout,
  wrongNumber,
} from './check.js';
import { checkCost } from './quotas.js';
import { parseRetry, type RetryPolicy } from './retry.js';

/** A task's options, checked, with the pool's defaults filled in. */
export interface CheckedOptions {
  readonly priority: number;
  readonly maxWait: number;
  readonly timeout: number;
  /** On the monotonic clock. */
  readonly deadline: number;
  readonly retry: RetryPolicy | undefined;
  readonly signal: AbortSignal | undefined;
  readonly kind: string;
  readonly weight: number;
  readonly key: string | undefined;
  readonly cost: Cost | undefined;
  readonly id: string | undefined;
  /** It brings the deadline forward to this long after the submission. */
  readonly totalTimeout: number;
}

export const DEFAULT_OPTIONS: CheckedOptions = {
  priority: 0,
  maxWait: Infinity,
  timeout: Infinity,
  deadline: Infinity,
  retry: undefined,
  signal: undefined,
  kind: 'default',
  weight: 1,
  key: undefined,
  cost: undefined,
  id: undefined,
  totalTimeout: Infinity,
};

/** The task options that a standalone batch takes. */
export const ITEM_OPTIONS = ['timeout', 'totalTimeout', 'deadline', 'retry', 'signal', 'weight', 'id'];
export const TASK_OPTIONS = new Set(['priority', 'maxWait', 'key', 'kind', 'cost', ...ITEM_OPTIONS]);

export function parseTaskOptions(
  options: TaskOptions | undefined,
  defaults: CheckedOptions,
  known: ReadonlySet<string>,
): CheckedOptions {
  if (options === undefined) return defaults;
  checkOptions('options', options, known);
  const { priority, maxWait, timeout, totalTimeout, deadline, retry, signal, kind, weight, key, cost, id } = options;
  // Work with no end of its own must still not hang in a slot for longer than the pool's callers wait.
  const defaultTimeout =
    totalTimeout === Infinity ? Math.min(defaults.timeout, defaults.totalTimeout) : defaults.timeout;
  return {
    priority: priority === undefined ? 0 : checkFinite('priority', priority),
    maxWait: maxWait === undefined ? defaults.maxWait : checkDuration('maxWait', maxWait),
    timeout: timeout === undefined ? defaultTimeout : checkTimeout('timeout', timeout),
    deadline: deadline === undefined ? Infinity : parseDeadline(deadline),
    retry: retry === undefined ? defaults.retry : parseRetry(retry),
    signal: checkSignal(signal),
    kind: kind === undefined ? 'default' : checkString('kind', kind),
    weight: weight === undefined ? 1 : checkCount('weight', weight),
    key: key === undefined ? undefined : checkString('key', key),
    cost: cost === undefined ? undefined : checkCost(cost),
    id: id === undefined ? undefined : checkString('id', id),
    totalTimeout: totalTimeout === undefined ? defaults.totalTimeout : checkTimeout('totalTimeout', totalTimeout),
  };
}

function parseDeadline(deadline: Date | number): number {
  const isDate = typeof deadline === 'object' && types.isDate(deadline);
  const instant = isDate ? deadline.getTime() : deadline;
  if (typeof instant === 'number' && (isDate ? !Number.isNaN(instant) : instant >= 1e12)) {
    return instant - Date.now() + now();
  }
  const expected = 'a valid Date or epoch milliseconds, not a duration (for one, pass `Date.now() + duration`)';
  throw wrongNumber('deadline', expected, instant);
}
