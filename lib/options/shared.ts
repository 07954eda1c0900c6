// The options of a shared limit, in the form in which the addon takes them.
import type { Declaration, SharedQuota, SharedRules, SharedUpdate } from '../binding.js';
import type { SharedKeyLimits, SharedLimit, SharedLimitOptions } from '../shared/types.js';
import { MOST_QUOTAS } from '../protocol.js';
import { checkBoolean, checkHook, checkLimit, checkOptions, namesWithout } from './check.js';
import { askLimitsFor, checkPerKey, checkShare, KEY_LIMIT_OPTIONS, type LimitsFor, PER_KEY_OPTIONS } from './keys.js';
import { checkConcurrency, checkRate } from './limits.js';
import { checkQuotas } from './quotas.js';

export const SHARED_OPTIONS = new Set(['concurrency', 'rate', 'quotas', 'perKey']);
// Waiters are in their pools' queues, so a shared limit has no `maxQueue`.
const SHARED_KEY_LIMIT_OPTIONS = namesWithout(KEY_LIMIT_OPTIONS, 'maxQueue');
const SHARED_PER_KEY_OPTIONS = namesWithout(PER_KEY_OPTIONS, 'maxQueue');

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
  const overrides = askLimitsFor(key, limitsFor, SHARED_KEY_LIMIT_OPTIONS);
  return overrides && parseRules('perKey.limitsFor().', overrides, 0);
}

function parsePerKey(perKey: NonNullable<SharedLimitOptions['perKey']>): SharedRules {
  checkPerKey(perKey, SHARED_PER_KEY_OPTIONS);
  checkHook('perKey.limitsFor', perKey.limitsFor);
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
