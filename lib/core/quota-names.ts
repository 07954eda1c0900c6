import { describe } from '../options/check.js';
import { MOST_QUOTAS } from '../protocol.js';
import type { Cost, Quotas, Rate } from '../types.js';
import type { SharedHandle } from './ports.js';

const UNIT_COST = Array.from({ length: MOST_QUOTAS }, () => 1);

/** Numbers a pool's quotas for the scheduler. A number is never given to another name, since waiters' costs hold it. */
export class QuotaNames {
  readonly #numbers = new Map<string, number>();
  #ofPool: Quotas = {};
  readonly #ofKeys = new Set<string>();
  readonly #shared: SharedHandle | undefined;
  #onChange: ((names: string[]) => void) | undefined;

  constructor(shared: SharedHandle | undefined) {
    this.#shared = shared;
  }

  /** It hears all the names, by number: now if there are any, and whenever one is added. */
  onChange(listener: (names: string[]) => void): void {
    this.#onChange = listener;
    if (this.#numbers.size > 0) listener([...this.#numbers.keys()]);
  }

  /** In place of those that the pool had. */
  declareForPool(quotas: Quotas = {}): (Rate | undefined)[] {
    const rates = this.#ratesOf(quotas);
    this.#ofPool = quotas;
    return rates;
  }

  declareForKey(quotas: Quotas = {}): (Rate | undefined)[] {
    const rates = this.#ratesOf(quotas);
    for (const name of Object.keys(quotas)) this.#ofKeys.add(name);
    return rates;
  }

  nameOf(number: number): string {
    return [...this.#numbers.keys()][number] as string;
  }

  /** Throws unless each of its names is declared now. */
  check(cost: Cost): void {
    for (const name in cost) if (!this.#isDeclared(name) && !this.#adoptShared(name)) throw this.#unknown(name);
  }

  /** By number. `base` has the amounts for the quotas that are not named. */
  amountsOf(cost: Cost | undefined, base: readonly number[] = UNIT_COST): number[] {
    const amounts = base.slice();
    for (const name in cost) {
      if (!this.#numbers.has(name)) this.#adoptShared(name);
      const number = this.#numbers.get(name);
      if (number === undefined) throw this.#unknown(name);
      amounts[number] = cost[name] as number;
    }
    return amounts;
  }

  #isDeclared(name: string): boolean {
    return Object.hasOwn(this.#ofPool, name) || this.#ofKeys.has(name);
  }

  #adoptShared(name: string): boolean {
    const isShared = this.#shared?.hasQuota(name) === true;
    if (isShared) this.#number([name]);
    return isShared;
  }

  #unknown(name: string): TypeError {
    const others = this.#shared === undefined ? '' : " and its shared limit's";
    const declared = [...this.#numbers.keys()].filter((each) => this.#isDeclared(each)).map(describe);
    return new TypeError(
      `Expected \`cost\` to name only the pool's quotas (${declared.join(', ') || 'it has none'})${others}, got ${describe(name)}`,
    );
  }

  #ratesOf(quotas: Quotas): (Rate | undefined)[] {
    this.#number(Object.keys(quotas));
    return [...this.#numbers.keys()].map((name) => (Object.hasOwn(quotas, name) ? quotas[name] : undefined));
  }

  #number(names: string[]): void {
    const added = names.filter((name) => !this.#numbers.has(name));
    const count = this.#numbers.size + added.length;
    if (count > MOST_QUOTAS)
      throw new RangeError(`Expected \`quotas\` to use at most ${MOST_QUOTAS} names in a pool's life, got ${count}`);
    for (const name of added) this.#numbers.set(name, this.#numbers.size);
    if (added.length > 0) this.#onChange?.([...this.#numbers.keys()]);
  }
}
