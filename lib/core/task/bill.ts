import { now } from '../../clock.js';
import type { Cost } from '../../types.js';
import type { Core } from '../core.js';
import { NO_KEY } from '../names/keys.js';
import type { LoggedCall } from '../ports.js';

/** An amount of one quota, as the scheduler logged it at one time. */
interface Entry {
  readonly at: number;
  amount: number;
}

const NO_CALLS: readonly LoggedCall[] = [];

/** What one attempt has been charged. It outlives the attempt, since the real cost may be known only later. */
export class Bill implements LoggedCall {
  readonly key: string | undefined;
  /** Until the call has returned, the scheduler has logged nothing to correct. */
  calledAt: number | undefined;

  readonly #core: Core;
  readonly #estimate: Cost | undefined;
  /** For each quota: the estimate and each excess since, and their sum. */
  #logged: { entries: Entry[]; sum: number }[] | undefined;
  #real: number[] | undefined;
  /** What the server said was left, until the scheduler has been told. */
  #figures: (number | undefined)[] | undefined;
  /** All the calls that were logged at `calledAt`, in order. This is one of them. */
  #sameTime = NO_CALLS;

  constructor(core: Core, key: string | undefined, estimate: Cost | undefined) {
    this.#core = core;
    this.key = key;
    this.#estimate = estimate;
  }

  /** The scheduler has logged the estimate at this time. */
  confirm(calledAt: number): void {
    const core = this.#core;
    this.calledAt = calledAt;
    if (core.latestCalls[0]?.calledAt === calledAt) core.latestCalls.push(this);
    else core.latestCalls = [this];
    this.#sameTime = core.latestCalls;
    if (this.#real !== undefined) this.#correct(calledAt, this.#real);
    if (this.#figures !== undefined) this.#report(calledAt, this.#figures);
  }

  reportRemaining(amounts: Cost): void {
    this.#figures = this.#core.quotas.amountsOf(amounts, this.#figures ?? []);
    if (this.calledAt !== undefined) this.#report(this.calledAt, this.#figures);
  }

  charge(cost: Cost): void {
    const { quotas } = this.#core;
    this.#real = quotas.amountsOf(cost, this.#real ?? quotas.amountsOf(this.#estimate));
    if (this.calledAt !== undefined) this.#correct(this.calledAt, this.#real);
  }

  costAtCall(): number[] {
    const atCall = ([first]: Entry[]): number => (first !== undefined && first.at === this.calledAt ? first.amount : 0);
    return this.#logged?.map(({ entries }) => atCall(entries)) ?? this.#core.quotas.amountsOf(this.#estimate);
  }

  #report(calledAt: number, figures: (number | undefined)[]): void {
    const { bridge, keys } = this.#core;
    this.#figures = undefined;
    const update = keys?.updateForCharge(this.key);
    // The server has counted the calls up to this one. The scheduler goes by time, so it cannot tell them from the rest.
    const counted = this.#sameTime.slice(0, this.#sameTime.indexOf(this) + 1);
    const count = {
      figures,
      calledAt,
      cost: this.costAtCall(),
      costSoFar: totalCost(counted),
      keyCostSoFar: totalCost(counted.filter(({ key }) => key === this.key)),
    };
    const key = keys?.intern(this.key) ?? NO_KEY;
    bridge.send.reportRemaining(now(), key, count, keys?.ifNew(key, update));
  }

  #correct(calledAt: number, real: readonly number[]): void {
    const { bridge, keys, quotas } = this.#core;
    const update = keys?.updateForCharge(this.key);
    const time = now();
    const estimates = (): number[] => quotas.amountsOf(this.#estimate);
    this.#logged ??= estimates().map((amount) => ({ entries: [{ at: calledAt, amount }], sum: amount }));
    const corrections = new Map<number, number[]>();
    const correct = (quota: number, at: number, amount: number): void => {
      const amounts = corrections.get(at) ?? [];
      amounts[quota] = (amounts[quota] ?? 0) + amount;
      corrections.set(at, amounts);
    };
    this.#logged.forEach((logged, quota) => {
      let owed = (real[quota] as number) - logged.sum;
      logged.sum = real[quota] as number;
      if (owed > 0) {
        logged.entries.push({ at: time, amount: owed });
        correct(quota, time, owed);
      }
      // The latest first, so that a second charge undoes the first.
      for (let last = logged.entries.at(-1); owed < 0 && last !== undefined; last = logged.entries.at(-1)) {
        const refund = Math.min(last.amount, -owed);
        correct(quota, last.at, -refund);
        owed += refund;
        if ((last.amount -= refund) === 0) logged.entries.pop();
      }
    });
    // The excesses first, so that no waiter starts on a refund that they would have outweighed.
    for (const [at, amounts] of [...corrections].sort(([a], [b]) => b - a)) {
      const key = keys?.intern(this.key) ?? NO_KEY;
      bridge.send.charge(time, key, amounts, at, keys?.ifNew(key, update));
    }
  }
}

function totalCost(calls: readonly LoggedCall[]): number[] {
  const total: number[] = [];
  for (const call of calls) call.costAtCall().forEach((amount, quota) => (total[quota] = (total[quota] ?? 0) + amount));
  return total;
}
