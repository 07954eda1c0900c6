// The script's own view of one pool's quotas, cooldowns and limits for each key.
import { Cooldowns } from './cooldowns.mjs';
import { QuotaLog } from './meters.mjs';
import { keyLimits } from './options.mjs';

export const logsOf = (name, quotas = {}) =>
  Object.entries(quotas).flatMap(([quota, rate]) => (rate ? [new QuotaLog(name, quota, rate)] : []));
const given = (object = {}) => Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined));

export const limitsOfKey = (perKey, own) => ({
  ...perKey,
  ...given(own),
  quotas: { ...perKey.quotas, ...given(own?.quotas) },
});

export class Allowances {
  #perKey;
  #logsByKey = new Map();
  cooldowns = new Cooldowns('cooldown');

  constructor(random, { quotas, perKey }, shared) {
    this.#perKey = perKey;
    this.takesCosts = Boolean(quotas ?? perKey?.quotas ?? shared?.whole.quotas);
    this.hasCooldowns = random.oneIn(3) || shared?.whole.hasCooldowns === true;
    /** What `limitsFor` answers, if the pool has one. */
    this.overrides = perKey && random.oneIn(2) ? { a: keyLimits(random), c: keyLimits(random) } : undefined;
    this.setQuotas(quotas);
  }

  setQuotas(quotas) {
    this.quotaLogs = logsOf('quota', quotas);
  }

  /** Between rounds, so that the script's own tables do not pass for a leak. */
  forgetKeys() {
    this.#logsByKey.clear();
    this.cooldowns.forgetKeys();
  }

  limitsOf(key) {
    return limitsOfKey(this.#perKey, this.overrides?.[key]);
  }

  countStart(call, key, now) {
    // What was submitted under earlier quotas may have been let through by them.
    if (call.submission.quotaLogs === this.quotaLogs) for (const log of this.quotaLogs) log.start(call, now);
    if (!this.#perKey || key === undefined) return;
    if (!this.#logsByKey.has(key)) {
      const { rate, quotas } = this.limitsOf(key);
      // A rate is a quota that no cost names.
      this.#logsByKey.set(key, [...logsOf('keyRate', { rate }), ...logsOf('keyQuota', quotas)]);
    }
    for (const log of this.#logsByKey.get(key)) log.start(call, now);
  }
}
