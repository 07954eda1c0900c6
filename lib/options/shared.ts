// The options of a shared limit, in the form in which the addon takes them.
import type { Declaration, SharedQuota, SharedRules, SharedUpdate } from '../binding.js';
import type { SharedKeyLimits, SharedLimit, SharedLimitOptions } from '../shared/types.js';
import { MOST_QUOTAS } from '../protocol.js';
import { checkBoolean, checkHook, checkLimit, checkNotAsync, checkOptions } from './check.js';
import { checkShare } from './keys.js';
import { checkConcurrency, checkRate } from './limits.js';
import { checkQuotas } from './quotas.js';

export const SHARED_OPTIONS = new Set(['concurrency', 'rate', 'quotas', 'perKey']);
const KEY_LIMITS = new Set(['concurrency', 'rate', 'quotas', 'share']);
const PER_KEY = new Set([...KEY_LIMITS, 'fair', 'limitsFor']);

export type LimitsFor = (key: string) => unknown;

/** One word that no script or separator can mistake, whatever the user's name holds. */
export function quotaWord(name: string): string {
  return `:${name.replace(/[^\w.-]/g, (unit) => `%${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)}`;
}

export function quotaOfWord(word: string): string {
  return word.slice(1).replace(/%(\w{4})/g, (_, code: string) => String.fromCharCode(parseInt(code, 16)));
}

export function parseDeclaration(options: SharedLimitOptions): Declaration {
  const whole = parseRules('', { ...options, concurrency: checkConcurrency(options.concurrency) });
  const perKey = options.perKey === undefined ? undefined : parsePerKey(options.perKey);
  const count = new Set([...whole.quotas, ...(perKey?.quotas ?? [])].map(({ name }) => name)).size;
  if (count > MOST_QUOTAS)
    throw new RangeError(`Expected \`quotas\` to use at most ${MOST_QUOTAS} names, got ${count}`);
  return { whole, ...(perKey && { perKey }) };
}

export function parseUpdate(options: Parameters<SharedLimit['update']>[0]): SharedUpdate {
  checkOptions('options', options, SHARED_OPTIONS);
  const { concurrency, rate, quotas, perKey } = options;
  return {
    ...(concurrency !== undefined && { concurrency: checkConcurrency(concurrency) }),
    ...(rate !== undefined && { rate: rate === null ? null : (checkRate(rate) ?? null) }),
    ...(quotas !== undefined && { quotas: quotas === null ? [] : parseQuotas('quotas', quotas) }),
    ...(perKey !== undefined && { perKey: perKey === null ? null : parsePerKey(perKey) }),
  };
}

/** Calls the user's hook. A concurrency of 0 stands for the default. */
export function overridesOf(key: string, limitsFor: LimitsFor): SharedRules | undefined {
  const overrides = checkNotAsync('perKey.limitsFor', 'limits or undefined', limitsFor(key));
  if (overrides === undefined) return undefined;
  checkOptions('perKey.limitsFor()', overrides, KEY_LIMITS);
  return parseRules('perKey.limitsFor().', overrides as SharedKeyLimits, 0);
}

function parsePerKey(perKey: NonNullable<SharedLimitOptions['perKey']>): SharedRules {
  checkOptions('perKey', perKey, PER_KEY);
  checkHook('perKey.limitsFor', perKey.limitsFor);
  // A setting that went missing would otherwise turn the only bound off in silence.
  if (Object.keys(perKey).join() === 'concurrency') checkLimit('perKey.concurrency', perKey.concurrency, 1);
  const { fair = false } = perKey;
  return { ...parseRules('perKey.', perKey), fair: checkBoolean('perKey.fair', fair) };
}

function parseRules(prefix: string, limits: SharedKeyLimits, defaultConcurrency = Infinity): SharedRules {
  const { concurrency, share } = limits;
  const rate = checkRate(limits.rate, `${prefix}rate`);
  return {
    concurrency: concurrency === undefined ? defaultConcurrency : checkLimit(`${prefix}concurrency`, concurrency, 1),
    ...(rate && { rate }),
    quotas: parseQuotas(`${prefix}quotas`, limits.quotas),
    ...(share !== undefined && { share: checkShare(`${prefix}share`, share) }),
  };
}

function parseQuotas(name: string, quotas: unknown): SharedQuota[] {
  return Object.entries(checkQuotas(name, quotas) ?? {}).map(([quota, rate]) => ({ name: quotaWord(quota), rate }));
}
