import {
  checkDuration,
  checkFinite,
  checkHook,
  checkInterval,
  checkOptions,
  checkSignal,
  checkTimeout,
  wrongNumber,
  wrongType,
} from '../options/check.js';
import { DEFAULTS, HIGHEST_LIMIT } from './defaults.js';
import type { AdviceOptions, TuneOptions, TuneStep } from './types.js';

const ADVICE_OPTIONS = new Set(['maxWait', 'maxErrorRatio']);
const TUNE_OPTIONS = new Set([...ADVICE_OPTIONS, 'limits', 'duration', 'timeout', 'signal', 'onStep']);

export function parseAdviceOptions(options: AdviceOptions, known = ADVICE_OPTIONS) {
  checkOptions('options', options, known);
  const { maxWait = DEFAULTS.maxWait, maxErrorRatio = DEFAULTS.maxErrorRatio } = options;
  return { maxWait: checkDuration('maxWait', maxWait), maxErrorRatio: checkRatio('maxErrorRatio', maxErrorRatio) };
}

export function parseTuneOptions(options: TuneOptions) {
  const advice = parseAdviceOptions(options, TUNE_OPTIONS);
  const { limits, duration = DEFAULTS.duration, timeout = DEFAULTS.timeout, signal, onStep } = options;
  checkInterval('duration', duration);
  return {
    ...advice,
    limits: limits === undefined ? undefined : parseLimits(limits),
    duration,
    timeout: checkTimeout('timeout', timeout),
    signal: checkSignal(signal),
    onStep: checkHook('onStep', onStep),
  };
}

export function parseSteps(steps: readonly TuneStep[]): TuneStep[] {
  return parseList('steps', steps, (name, step) => {
    if (typeof step !== 'object' || step === null) throw wrongType(name, 'an object', step);
    return {
      concurrency: checkWhole(`${name}.concurrency`, step.concurrency),
      throughput: checkFinite(`${name}.throughput`, step.throughput, 0),
      errorRatio: checkRatio(`${name}.errorRatio`, step.errorRatio),
      p95: checkFinite(`${name}.p95`, step.p95, 0),
    };
  });
}

function parseLimits(limits: readonly number[]): number[] {
  const checked = parseList('limits', limits, (name, limit) => checkWhole(name, limit, HIGHEST_LIMIT));
  return [...new Set(checked)].sort((a, b) => a - b);
}

function parseList<T>(name: string, list: readonly T[], parse: (name: string, item: T) => T): T[] {
  if (!Array.isArray(list) || list.length === 0) throw wrongType(name, 'an array, not empty', list);
  // Unlike `map`, this visits holes.
  return Array.from<T, T>(list, (item, index) => parse(`${name}[${index}]`, item));
}

function checkWhole(name: string, value: number, most = Infinity): number {
  if (Number.isInteger(value) && value >= 1 && value <= most) return value;
  throw wrongNumber(name, `a whole number from 1${most === Infinity ? '' : ` to ${most}`}`, value);
}

function checkRatio(name: string, value: unknown): number {
  if (typeof value === 'number' && value >= 0 && value <= 1) return value;
  throw wrongNumber(name, 'a ratio from 0 to 1', value);
}
