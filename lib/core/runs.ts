import type { Driver } from './driver.js';
import { Run } from './run.js';
import { KEPT_ENTRIES } from './tickets.js';

/** The runs that the scheduler knows of, by id. It chooses the even ids, and the odd ones are for runs that it adopts. */
export class Runs {
  readonly #driver: Driver;
  #byId: (Run | undefined)[] = [];
  #freeOddIds: number[] = [];
  #nextOddId = 1;
  #count = 0;

  constructor(driver: Driver) {
    this.#driver = driver;
  }

  get isEmpty(): boolean {
    return this.#count === 0;
  }

  /** A decision may be about one that has ended since. */
  find(id: number): Run | undefined {
    return this.#byId[id];
  }

  open(id: number): Run {
    this.#count++;
    return this.#byId[id] ?? this.#put(id, new Run(this.#driver));
  }

  adopt(run: Run): void {
    this.#count++;
    this.#put(this.#freeOddIds.pop() ?? (this.#nextOddId += 2) - 2, run);
  }

  close(run: Run): void {
    this.#count--;
    if ((run.id & 1) === 0) return;
    this.#byId[run.id] = undefined;
    this.#freeOddIds.push(run.id);
  }

  all(): Run[] {
    return this.#byId.filter((run) => run !== undefined);
  }

  /** Only while it is empty. */
  shrink(): void {
    if (this.#byId.length <= 2 * KEPT_ENTRIES) return;
    this.#byId = [];
    this.#freeOddIds = [];
    this.#nextOddId = 1;
  }

  #put(id: number, run: Run): Run {
    run.id = id;
    return (this.#byId[id] = run);
  }
}
