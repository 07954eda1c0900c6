import { now } from '../clock.js';
import type { Cost } from '../types.js';
import type { Driver } from './driver.js';
import { NO_KEY } from './keys.js';

/** Amounts by quota number, as the scheduler logged them at one time. */
interface Item {
  readonly at: number;
  readonly amounts: number[];
}

/** What one attempt has been charged. It outlives the attempt, since the real cost may be known only later. */
export class Bill {
  readonly #driver: Driver;
  readonly #key: string | undefined;
  readonly #estimate: Cost | undefined;
  /** Until the call has returned, the scheduler has logged nothing to correct. */
  #calledAt: number | undefined;
  /** The estimate, and each excess since. */
  #items: Item[] | undefined;
  #real: number[] | undefined;

  constructor(driver: Driver, key: string | undefined, estimate: Cost | undefined) {
    this.#driver = driver;
    this.#key = key;
    this.#estimate = estimate;
  }

  /** The scheduler has logged the estimate at this time. */
  confirm(calledAt: number): void {
    this.#calledAt = calledAt;
    if (this.#real !== undefined) this.#correct(calledAt, this.#real);
  }

  charge(cost: Cost): void {
    const names = this.#driver.quotaNames();
    this.#real = names.amountsOf(cost, this.#real ?? names.amountsOf(this.#estimate));
    if (this.#calledAt !== undefined) this.#correct(this.#calledAt, this.#real);
  }

  #correct(calledAt: number, real: readonly number[]): void {
    const { keys, send } = this.#driver;
    const items = (this.#items ??= [{ at: calledAt, amounts: this.#driver.quotaNames().amountsOf(this.#estimate) }]);
    const owed = real.map((amount, quota) =>
      items.reduce((rest, item) => rest - (item.amounts[quota] as number), amount),
    );
    const keyId = keys?.hold(this.#key) ?? NO_KEY;
    send.clock(now());
    // The latest first, so that a second charge undoes the first.
    for (const { at, amounts } of items.toReversed()) {
      const refunds = amounts.map((amount, quota) => Math.max(-amount, Math.min(0, owed[quota] as number)));
      refunds.forEach((refund, quota) => {
        amounts[quota] = (amounts[quota] as number) + refund;
        owed[quota] = (owed[quota] as number) - refund;
      });
      if (refunds.some((refund) => refund < 0)) send.correct(keyId, refunds, at);
    }
    const excess = { at: now(), amounts: owed.map((amount) => Math.max(0, amount)) };
    if (excess.amounts.some((amount) => amount > 0)) {
      items.push(excess);
      send.correct(keyId, excess.amounts, excess.at);
    }
    keys?.release(keyId);
  }
}
