import type { Terms } from '../options/terms.js';
import type { Driver } from './driver.js';
import { lookupKey } from './lookup.js';

/** A task or a batch that waits. */
export interface Movable {
  terms: Terms;
  readonly ticket: number;
}

/** The waiters that have an `id`, for `setPriority`. */
export class Ids {
  readonly #byId = new Map<string | bigint, Set<Movable>>();

  add(id: string, waiter: Movable): void {
    const lookup = lookupKey(id);
    this.#byId.set(lookup, (this.#byId.get(lookup) ?? new Set<Movable>()).add(waiter));
  }

  delete(id: string, waiter: Movable): void {
    const lookup = lookupKey(id);
    const waiters = this.#byId.get(lookup);
    if (waiters?.delete(waiter) && waiters.size === 0) this.#byId.delete(lookup);
  }

  /** Returns how many were moved. The scheduler may have started some, or turned them away. */
  setPriority(driver: Driver, id: string, priority: number): number {
    let count = 0;
    for (const waiter of this.#byId.get(lookupKey(id)) ?? []) {
      // A batch on credit has no ticket until now.
      driver.prepare();
      driver.send.setPriority(waiter.ticket, priority);
      if (!driver.status().hasMoved) continue;
      waiter.terms = { ...waiter.terms, priority };
      count++;
    }
    return count;
  }
}
