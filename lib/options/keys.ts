import type { KeyLimits, PoolOptions } from '../types.js';
import { checkBoolean, checkHook, checkLimit, checkNotAsync, checkOptions, wrongNumber } from './check.js';
import { checkRate } from './limits.js';
import { checkQuotas } from './quotas.js';

/** A key's limits, checked, with nothing left out. */
export interface FullKeyLimits extends KeyLimits {
  readonly concurrency: number;
  readonly maxQueue: number;
  readonly share: number;
}

export interface KeyPolicy {
  readonly defaults: FullKeyLimits;
  readonly isFair: boolean;
  readonly limitsFor: ((key: string) => unknown) | undefined;
}

const LIMIT_NAMES = new Set(['concurrency', 'maxQueue', 'rate', 'quotas', 'share']);
const POLICY_NAMES = new Set([...LIMIT_NAMES, 'fair', 'limitsFor']);
const NO_LIMITS: FullKeyLimits = { concurrency: Infinity, maxQueue: Infinity, share: 1 };

export function parseKeyPolicy(perKey: PoolOptions['perKey']): KeyPolicy | undefined {
  if (perKey === undefined) return undefined;
  checkOptions('perKey', perKey, POLICY_NAMES);
  const { fair = false, limitsFor } = perKey;
  // A setting that went missing would otherwise turn the only bound off in silence.
  if (Object.keys(perKey).join() === 'concurrency') checkLimit('perKey.concurrency', perKey.concurrency, 1);
  return {
    defaults: parseLimits('perKey', perKey, NO_LIMITS),
    isFair: checkBoolean('perKey.fair', fair),
    limitsFor: checkHook('perKey.limitsFor', limitsFor),
  };
}

/** Calls the user's hook. */
export function limitsOf(key: string, { defaults, limitsFor }: KeyPolicy): FullKeyLimits {
  const overrides = checkNotAsync('perKey.limitsFor', 'limits or undefined', limitsFor?.(key));
  if (overrides === undefined) return defaults;
  checkOptions('perKey.limitsFor()', overrides, LIMIT_NAMES);
  return parseLimits('perKey.limitsFor()', overrides as KeyLimits, defaults);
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
