// Keys as a shared limit knows them.
import type { Membership, SharedQuota, SharedRules } from '../binding.js';
import { digestOf } from '../core/names/lookup.js';
import type { LimitsFor } from '../options/keys.js';
import { overridesOf } from '../options/shared.js';
import type { SharedKeySettings } from '../protocol.js';

/** A key's name is the same in every process, has a fixed size, and contains nothing of the user's text. */
export function sharedNameOf(key: string): number[] {
  const digest = digestOf(key);
  return [digest.readUIntBE(0, 6), digest.readUIntBE(6, 6)];
}

/** This handle's `limitsFor`, and the quotas that it has named. */
export class KeyOverrides {
  limitsFor: LimitsFor | undefined;
  readonly quotaWords = new Set<string>();
  readonly #membership: Membership;
  /** The names of all the limit's quotas, by number. */
  #numbered: string[] = [];

  constructor(membership: Membership, limitsFor: LimitsFor | undefined) {
    this.#membership = membership;
    this.limitsFor = limitsFor;
  }

  /** Has the limit number these quotas. Throws if it has no numbers left for them. */
  number(quotas: readonly SharedQuota[]): void {
    if (quotas.every(({ name }) => this.#numbered.includes(name))) return;
    try {
      this.#numbered = this.#membership.numberQuotas(quotas.map(({ name }) => name));
    } catch (error) {
      throw new RangeError((error as Error).message);
    }
  }

  /** The overrides that the user's hook gives the key. Their quotas now have numbers. */
  rulesOf(key: string): SharedRules | undefined {
    const rules = this.limitsFor && overridesOf(key, this.limitsFor);
    this.number(rules?.quotas ?? []);
    for (const { name } of rules?.quotas ?? []) this.quotaWords.add(name);
    return rules;
  }

  /** The same, as a pool's scheduler takes them. */
  of(key: string): SharedKeySettings['overrides'] {
    const rules = this.rulesOf(key);
    if (rules === undefined) return undefined;
    const quotas = this.#numbered.map((word) => rules.quotas.find(({ name }) => name === word)?.rate);
    return { concurrency: rules.concurrency || undefined, rate: rules.rate, quotas, share: rules.share };
  }
}
