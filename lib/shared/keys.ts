// Keys as a shared limit knows them.
import type { Membership } from '../binding.js';
import { digestOf } from '../core/lookup.js';
import type { SharedKey } from '../core/ports.js';
import { type LimitsFor, overridesOf } from '../options/shared.js';

/** The same in every process, of a fixed size, and with nothing of the user's text in it. */
export function nameOf(key: string): number[] {
  const digest = digestOf(key);
  return [digest.readUIntBE(0, 6), digest.readUIntBE(6, 6)];
}

/** This handle's `limitsFor`, and the quotas that it has named. */
export class KeyOverrides {
  limitsFor: LimitsFor | undefined;
  readonly quotaWords = new Set<string>();
  readonly #membership: Membership;
  /** All the limit's quotas, by number. */
  #numbered: string[] = [];

  constructor(membership: Membership, limitsFor: LimitsFor | undefined) {
    this.#membership = membership;
    this.limitsFor = limitsFor;
  }

  /** Calls the user's hook. */
  describe(key: string): SharedKey {
    const rules = this.limitsFor && overridesOf(key, this.limitsFor);
    if (rules === undefined) return { name: nameOf(key), overrides: undefined };
    const words = rules.quotas.map(({ name }) => name);
    if (words.some((word) => !this.#numbered.includes(word))) this.#numbered = this.#membership.numberQuotas(words);
    for (const word of words) this.quotaWords.add(word);
    const quotas = this.#numbered.map((word) => rules.quotas.find(({ name }) => name === word)?.rate);
    return { name: nameOf(key), overrides: { concurrency: rules.concurrency || undefined, rate: rules.rate, quotas } };
  }
}
