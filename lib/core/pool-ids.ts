// The ids of this thread's native pools.
import type { Connection } from '../binding.js';

/** The garbage collector hears of pools this many at a time, since telling it costs a crossing. */
const REPORT_STEP = 256;

export class PoolIds {
  readonly #connection: Connection;
  readonly #freeIds: number[] = [];
  #issued = 0;
  #unreported = 0;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  issue(): number {
    this.#count(1);
    return this.#freeIds.pop() ?? this.#issued++;
  }

  free(id: number): void {
    this.#count(-1);
    this.#freeIds.push(id);
  }

  #count(change: number): void {
    if (Math.abs((this.#unreported += change)) < REPORT_STEP) return;
    this.#connection.countPools(this.#unreported);
    this.#unreported = 0;
  }
}
