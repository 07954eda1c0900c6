import type { KeyLimits, PoolOptions } from '../types.js';
import { checkBoolean, checkHook, checkLimit, checkNotAsync, checkOptions, checkString, wrongNumber } from './check.js';
import { checkRate } from './limits.js';
import { checkQuotas } from './quotas.js';

/** A key's limits, checked, with nothing left out. */
export interface FullKeyLimits extends KeyLimits {
  readonly concurrency: number;
  readonly maxQueue: number;
  readonly share: number;
}

export type LimitsFor = (key: string) => unknown;

export interface KeyPolicy {
  readonly defaults: FullKeyLimits;
  readonly isFair: boolean;
  readonly limitsFor: LimitsFor | undefined;
}

export const KEY_LIMIT_OPTIONS = new Set(['concurrency', 'maxQueue', 'rate', 'quotas', 'share']);
export const PER_KEY_OPTIONS = new Set([...KEY_LIMIT_OPTIONS, 'fair', 'limitsFor']);
const KEY_OPTIONS = new Set(['key']);
const NO_LIMITS: FullKeyLimits = { concurrency: Infinity, maxQueue: Infinity, share: 1 };

export function parseKeyPolicy(perKey: PoolOptions['perKey']): KeyPolicy | undefined {
  if (perKey === undefined) return undefined;
  checkPerKey(perKey, PER_KEY_OPTIONS);
  const { fair = false, limitsFor } = perKey;
  return {
    defaults: parseLimits('perKey', perKey, NO_LIMITS),
    isFair: checkBoolean('perKey.fair', fair),
    limitsFor: checkHook('perKey.limitsFor', limitsFor),
  };
}

/** Calls the user's hook. */
export function limitsOf(key: string, { defaults, limitsFor }: KeyPolicy): FullKeyLimits {
  const overrides = limitsFor && askLimitsFor(key, limitsFor, KEY_LIMIT_OPTIONS);
  return overrides === undefined ? defaults : parseLimits('perKey.limitsFor()', overrides, defaults);
}

/** Checks what a pool's `perKey` and a shared limit's have in common. */
export function checkPerKey(perKey: KeyLimits, known: ReadonlySet<string>): void {
  checkOptions('perKey', perKey, known);
  // A setting that went missing would otherwise turn the only bound off in silence.
  if (Object.keys(perKey).join() === 'concurrency') checkLimit('perKey.concurrency', perKey.concurrency, 1);
}

/** Calls the user's hook, and checks the names in its answer. The values are left to the caller. */
export function askLimitsFor(key: string, limitsFor: LimitsFor, known: ReadonlySet<string>): KeyLimits | undefined {
  const overrides = checkNotAsync('perKey.limitsFor', 'limits or undefined', limitsFor(key));
  if (overrides !== undefined) checkOptions('perKey.limitsFor()', overrides, known);
  return overrides as KeyLimits | undefined;
}

/** For the methods whose only option is `key`. */
export function parseKeyOption(options: { key?: string | undefined } = {}): string | undefined {
  checkOptions('options', options, KEY_OPTIONS);
  return options.key === undefined ? undefined : checkString('key', options.key);
}

export function checkShare(name: string, share: number): number {
  if (!Number.isFinite(share) || share <= 0) throw wrongNumber(name, 'a finite number above 0', share);
  return share;
}

function parseLimits(name: string, limits: KeyLimits, defaults: FullKeyLimits): FullKeyLimits {
  const { concurrency = defaults.concurrency, maxQueue = defaults.maxQueue, share = defaults.share } = limits;
  checkShare(`${name}.share`, share);
  const quotas = checkQuotas(`${name}.quotas`, limits.quotas);
  return {
    concurrency: checkLimit(`${name}.concurrency`, concurrency, 1),
    maxQueue: checkLimit(`${name}.maxQueue`, maxQueue, 0),
    rate: checkRate(limits.rate, `${name}.rate`) ?? defaults.rate,
    quotas: quotas === undefined ? defaults.quotas : { ...defaults.quotas, ...quotas },
    share,
  };
}
