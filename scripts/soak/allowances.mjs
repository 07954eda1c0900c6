// The script's own view of one pool's quotas, cooldowns and limits for each key.
import { hit } from './coverage.mjs';
import { QuotaLog, ROUNDING } from './meters.mjs';
import { keyLimits } from './options.mjs';
import { fail } from './verdict.mjs';

const logsOf = (name, quotas = {}) =>
  Object.entries(quotas).flatMap(([quota, rate]) => (rate ? [new QuotaLog(name, quota, rate)] : []));
const given = (object = {}) => Object.fromEntries(Object.entries(object).filter(([, value]) => value !== undefined));

export class Allowances {
  #perKey;
  #logsByKey = new Map();
  /** By key. The pool's is under `undefined`. */
  #cooledUntil = new Map();

  constructor(random, { quotas, perKey }) {
    this.#perKey = perKey;
    this.takesCosts = Boolean(quotas ?? perKey?.quotas);
    this.hasCooldowns = random.oneIn(3);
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
    this.#cooledUntil = new Map([[undefined, this.#cooledUntil.get(undefined)]]);
  }

  limitsOf(key) {
    const own = this.overrides?.[key];
    return { ...this.#perKey, ...given(own), quotas: { ...this.#perKey.quotas, ...given(own?.quotas) } };
  }

  noteCooldown(until, key) {
    this.#cooledUntil.set(key, Math.max(until, this.#cooledUntil.get(key) ?? 0));
  }

  wasCoolingSince(time) {
    return [...this.#cooledUntil.values()].some((until) => until > time);
  }

  checkNotCooling(key, now) {
    const until = Math.max(this.#cooledUntil.get(undefined) ?? 0, this.#cooledUntil.get(key) ?? 0);
    if (now < until - ROUNDING) fail('a task was called during a cooldown', { key, now, until });
    if (now < until + 1) hit('limit reached', 'cooldown');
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
