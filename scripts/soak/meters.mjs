// The limits, as seen from inside the tasks. Nothing here asks the pool.
import { hit } from './coverage.mjs';
import { anyLender, fewestSlots, heaviestInLineage, leastOfKey, lenderOfSameKey, mayFit, noLender } from './loans.mjs';
import { fail } from './verdict.mjs';

/** Of adding milliseconds as floats. */
export const ROUNDING = 0.001;

/** Calls whose functions have not settled, under one limit on their weight. */
export class Occupancy {
  #name;
  #lenderOf;
  #calls = new Set();
  #weight = 0;

  constructor(name, lenderOf = anyLender) {
    this.#name = name;
    this.#lenderOf = lenderOf;
  }

  get size() {
    return this.#calls.size;
  }

  get fewestSlots() {
    return fewestSlots(this.holders, this.#lenderOf);
  }

  /** Calls that certainly still hold their slots. */
  get holders() {
    return [...this.#calls].filter((call) => !call.mayBeAbandoned());
  }

  get weights() {
    return [...this.#calls].map(({ tenure }) => heaviestInLineage(tenure));
  }

  enter(call, limit) {
    if (this.#weight + call.weight > limit) {
      const { holders } = this;
      if (!this.admits(call, holders, limit)) {
        const [tenure, ...others] = [call, ...holders].map(({ tenure }) => tenure);
        fail(`a task started above the ${this.#name} limit`, { limit, tenure, others });
      }
      if (call.tenure.lender && holders.length > 0 && this.#name === 'pool') hit('nesting', 'borrowed');
    }
    this.#calls.add(call);
    this.#weight += call.weight;
    if (this.#weight === limit) hit('limit reached', this.#name);
  }

  admits(call, holders, limit) {
    return mayFit([call, ...holders], this.#lenderOf, limit);
  }

  leave(call) {
    this.#calls.delete(call);
    this.#weight -= call.weight;
  }
}

/** For a borrower, a key counts only the tasks that are not awaiting children. */
export class KeyOccupancy extends Occupancy {
  constructor() {
    super('key', lenderOfSameKey);
  }

  admits(call, holders, limit) {
    if (super.admits(call, holders, limit)) return true;
    const { lender } = call.tenure;
    // Borrowers may have come since it got its slot.
    if (call.mayHaveHadSlot)
      return lender !== undefined || mayFit([call, ...holders.filter(({ tenure }) => !tenure.lender)], noLender, limit);
    // The holder of a permit hears of it after the borrowers that followed it.
    if (!lender && !call.submission.isPermit) return false;
    return mayFit([call, ...holders.filter(({ family }) => !family?.mayAwaitChildren)], noLender, limit);
  }
}

/**
 * A shared key counts as a pool's does, but its permits travel, so they are used in any order and after any delay. Of
 * the calls that cannot have borrowed, the last to get its permit was counted with the rest. So was the last of those
 * that have never awaited a child.
 */
export class SharedKeyOccupancy extends Occupancy {
  constructor() {
    super('sharedKey');
  }

  admits(call, holders, limit) {
    const fit = (isCounted) => {
      const weights = [call, ...holders].filter(isCounted).map(({ tenure }) => leastOfKey(tenure));
      return !isCounted(call) || weights.length === 1 || weights.reduce((sum, weight) => sum + weight) <= limit;
    };
    return fit(({ tenure }) => !tenure.lender) && fit(({ tenure }) => !tenure.hasHadChildren);
  }
}

/** The latest starts under one rate. */
export class RateLog {
  #name;
  #rate;
  #starts = [];

  constructor(name, rate) {
    this.#name = name;
    this.#rate = rate;
  }

  /** The pool read its own clock for this start somewhere between the two times. */
  start(notBefore, now) {
    const { limit, interval } = this.#rate;
    if (this.#starts.push(notBefore) <= limit) return;
    const span = now - this.#starts.shift();
    if (span < interval - ROUNDING) fail(`a task started above the ${this.#name}`, { limit, interval, span });
    if (span < interval + 1) hit('limit reached', this.#name);
  }
}

/** The latest starts under one quota, each with the least that it has been said to cost. */
export class QuotaLog {
  #name;
  #quota;
  #rate;
  #starts = [];

  constructor(name, quota, rate) {
    this.#name = name;
    this.#quota = quota;
    this.#rate = rate;
  }

  start(call, now) {
    const { limit, interval } = this.#rate;
    this.#starts = [...this.#starts, call].filter(({ notBefore }) => now - notBefore < interval - ROUNDING);
    const amounts = this.#starts.map(({ leastCost }) => leastCost[this.#quota] ?? 1).filter((amount) => amount > 0);
    const used = amounts.reduce((sum, amount) => sum + amount, 0);
    // Any cost may start alone.
    if (used > limit && amounts.length > 1) fail(`a task started above the ${this.#name}`, { limit, amounts });
    if (used === limit) hit('limit reached', this.#name);
  }
}

/** The values that a limit has had. A task may have got its slot under any since it was submitted. */
export class History {
  #values;

  constructor(value) {
    this.#values = [value];
  }

  get position() {
    return this.#values.length - 1;
  }

  add(value) {
    this.#values.push(value);
  }

  highestSince(position) {
    let highest = 0;
    for (let at = position; at < this.#values.length; at++) highest = Math.max(highest, this.#values[at]);
    return highest;
  }
}
