// The limits, as seen from inside the tasks. Nothing here asks the pool.
import { hit } from './coverage.mjs';
import { fail } from './verdict.mjs';

/** Of adding milliseconds as floats. */
export const ROUNDING = 0.001;

/** Calls whose functions have not settled, under one limit on their weight. */
export class Occupancy {
  #name;
  #calls = new Set();
  #weight = 0;

  constructor(name) {
    this.#name = name;
  }

  /** Calls that certainly still hold their slots. */
  get holders() {
    return [...this.#calls].filter((call) => !call.mayBeAbandoned());
  }

  get weights() {
    return [...this.#calls].map(({ weight }) => weight);
  }

  enter(call, limit) {
    if (this.#weight + call.weight > limit) {
      const others = this.holders.map(({ weight }) => weight);
      // Any weight may run alone.
      if (others.length > 0 && others.reduce((sum, weight) => sum + weight, call.weight) > limit) {
        fail(`a task started above the ${this.#name} limit`, { limit, weight: call.weight, others });
      }
    }
    this.#calls.add(call);
    this.#weight += call.weight;
    if (this.#weight === limit) hit('limit reached', this.#name);
  }

  leave(call) {
    this.#calls.delete(call);
    this.#weight -= call.weight;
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
