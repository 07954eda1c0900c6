import { asBadCharge } from '../../errors.js';
import { checkCost } from '../../options/quotas.js';
import type { Cost, TaskContext } from '../../types.js';
import type { QuotaNames } from '../names/quota-names.js';
import { Bill } from './bill.js';

/** What an attempt is given. An AbortSignal costs several tasks' worth of time, so it is made when first read. */
export class Context implements TaskContext {
  declare readonly attempt: number;
  #state: AbortController | { reason: unknown } | undefined;
  /** Without a bill, the pool had no quotas when the attempt began, and a charge is only checked. */
  readonly #payee: Bill | QuotaNames;

  constructor(attempt: number, payee: Bill | QuotaNames) {
    this.attempt = attempt;
    this.#payee = payee;
  }

  get signal(): AbortSignal {
    const state = this.#state;
    if (state instanceof AbortController) return state.signal;
    const controller = (this.#state = new AbortController());
    if (state !== undefined) controller.abort(state.reason);
    return controller.signal;
  }

  /** A getter, so that it may be destructured. */
  get charge(): (cost: Cost) => void {
    return this.#billing('charge', 'charge(cost)');
  }

  get reportRemaining(): (amounts: Cost) => void {
    return this.#billing('reportRemaining', 'reportRemaining(amounts)');
  }

  #billing(method: 'charge' | 'reportRemaining', name: string): (amounts: Cost) => void {
    const payee = this.#payee;
    return (given) => {
      try {
        const amounts = checkCost(given, name);
        if (payee instanceof Bill) payee[method](amounts);
        else payee.check(amounts);
      } catch (error) {
        throw asBadCharge(error);
      }
    };
  }

  /** Static, so that tasks do not see it. */
  static abort(context: Context, reason: unknown): void {
    if (context.#state instanceof AbortController) context.#state.abort(reason);
    else context.#state ??= { reason };
  }
}
