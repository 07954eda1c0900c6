import type { BatchOptions, MapOptions, StreamOptions, TaskOptions } from '../types.js';
import { checkBoolean, checkChoice, checkHook, checkLimit } from './check.js';
import { checkConcurrency } from './limits.js';
import { ITEM_OPTIONS, parseTaskOptions, TASK_OPTIONS, type CheckedOptions } from './task.js';

/** A batch's options, checked, with their defaults filled in. */
export interface Plan {
  options: CheckedOptions;
  concurrency: number;
  readonly onProgress: BatchOptions['onProgress'];
  readonly weightOf: ((item: never) => unknown) | undefined;
  readonly keyOf: ((item: never) => unknown) | undefined;
  readonly costOf: ((item: never) => unknown) | undefined;
  readonly drains: boolean;
  readonly ordered: boolean;
  readonly buffer: number | undefined;
}

export const STANDALONE_SETTLED_OPTIONS = new Set([...ITEM_OPTIONS, 'onProgress']);
export const STANDALONE_MAP_OPTIONS = new Set([...STANDALONE_SETTLED_OPTIONS, 'onError']);
export const SETTLED_OPTIONS = new Set([...TASK_OPTIONS, 'concurrency', 'onProgress', 'buffer']);
export const MAP_OPTIONS = new Set([...SETTLED_OPTIONS, 'onError']);
export const STREAM_OPTIONS = new Set([...SETTLED_OPTIONS, 'ordered']);

const DRAINS = { abort: false, drain: true };

export function parsePlan<I>(
  options: (MapOptions<I> & StreamOptions<I>) | undefined,
  defaults: CheckedOptions,
  known: ReadonlySet<string>,
): Plan {
  const weightOf = typeof options?.weight === 'function' ? options.weight : undefined;
  const keyOf = typeof options?.key === 'function' ? options.key : undefined;
  const costOf = typeof options?.cost === 'function' ? options.cost : undefined;
  const perItem = {
    ...(weightOf && { weight: 1 }),
    ...(keyOf && { key: undefined }),
    ...(costOf && { cost: undefined }),
  };
  const fixed = (weightOf ?? keyOf ?? costOf) ? { ...options, ...perItem } : options;
  const checked = parseTaskOptions(fixed as TaskOptions | undefined, defaults, known);
  const { concurrency = Infinity, onProgress, onError = 'abort', ordered = false, buffer } = options ?? {};
  return {
    options: checked,
    weightOf,
    keyOf,
    costOf,
    concurrency: checkConcurrency(concurrency),
    onProgress: checkHook('onProgress', onProgress),
    drains: checkChoice('onError', onError, DRAINS),
    ordered: checkBoolean('ordered', ordered),
    buffer: buffer === undefined ? undefined : checkLimit('buffer', buffer, 1),
  };
}
