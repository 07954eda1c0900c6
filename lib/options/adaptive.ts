import type { AdaptiveOptions } from '../types.js';
import { checkCount, checkHook, checkLimit, checkOptions, wrongNumber } from './check.js';

const NAMES = new Set(['min', 'max', 'isOverload']);

export function parseAdaptive(options: AdaptiveOptions | undefined): AdaptiveOptions | undefined {
  if (options === undefined) return undefined;
  checkOptions('adaptive', options, NAMES);
  const { min, max, isOverload } = options;
  checkCount('adaptive.min', min);
  return { min, max: checkLimit('adaptive.max', max, min), isOverload: checkHook('adaptive.isOverload', isOverload) };
}

export function checkWithinBounds(concurrency: number, adaptive: AdaptiveOptions | undefined): number {
  if (adaptive === undefined) return concurrency;
  const { min, max } = adaptive;
  if (concurrency >= min && concurrency <= max && concurrency < Infinity) return concurrency;
  throw wrongNumber('concurrency', `a finite number within \`adaptive\`, from ${min} to ${max}`, concurrency);
}
