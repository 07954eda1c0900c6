import { now } from '../clock.js';
import { PoolError } from '../errors.js';
import type { Driver } from './driver.js';
import type { Watcher } from './ports.js';
import { type Abortable, abortReason, unwatchSignal, watchSignal } from './signals.js';
import { afterTurn } from './turns.js';

/** How often a busy event loop is looked at. */
const LOOP_POLL = 5;

interface ReadyCaller extends Abortable {
  readonly signal: AbortSignal | undefined;
  readonly resolve: () => void;
  readonly reject: (error: unknown) => void;
}

/** The callers of `ready` and `idle`. */
export class Waiting implements Watcher {
  checkAt = Infinity;
  readonly #driver: Driver;
  /** Where tasks may not wait, a place in the queue is no use to them. */
  readonly #countsPlaces: boolean;
  readonly #ready = new Set<ReadyCaller>();
  /** A fresh iterator would step over every deleted entry again. */
  readonly #readyInOrder = this.#ready.values();
  #idle: (() => void)[] = [];
  /** Places given to `ready` callers that have not been used. */
  #promised = 0;
  #lapsing = false;

  constructor(driver: Driver, countsPlaces: boolean) {
    this.#driver = driver;
    this.#countsPlaces = countsPlaces;
  }

  ready(signal: AbortSignal | undefined, resolve: () => void, reject: (error: unknown) => void): void {
    const caller: ReadyCaller = {
      signal,
      resolve,
      reject,
      onAbort: () => {
        this.#remove(caller).reject(abortReason(signal));
        this.#driver.wake();
      },
    };
    this.#ready.add(caller);
    if (signal !== undefined) watchSignal(signal, caller);
    this.#wakeReady();
    if (this.#ready.size > 0) this.#driver.wake();
  }

  idle(resolve: () => void): void {
    this.#idle.push(resolve);
    this.#driver.wake();
  }

  onSubmission(): void {
    if (this.#promised > 0) this.#promised--;
  }

  onClose(): void {
    for (const caller of this.#ready)
      this.#remove(caller).reject(new PoolError('POOL_CLOSED', { pool: this.#driver.name }));
  }

  check(): boolean {
    this.checkAt = Infinity;
    if (this.#ready.size > 0) this.#wakeReady();
    if (this.#idle.length > 0 && this.#isIdle()) {
      const callers = this.#idle;
      const { stacks } = this.#driver;
      const resolveEach = (): void => callers.forEach((resolve) => resolve());
      const resolveAll = (): void => (stacks === undefined ? resolveEach() : stacks.afterCaptures(resolveEach));
      this.#idle = [];
      // The process may be frozen next, as on a serverless host.
      if (this.#driver.shared === undefined) resolveAll();
      else this.#driver.shared.afterReturns(resolveAll);
    }
    return this.#ready.size > 0 || this.#idle.length > 0;
  }

  #isIdle(): boolean {
    const driver = this.#driver;
    if (!driver.isQuiet || driver.tickets.anyKeepBusy) return false;
    const { running, queued } = driver.status();
    return running + queued === 0;
  }

  #wakeReady(): void {
    const { isClosed, freeSlots, freePlaces, opensAt } = this.#driver.status();
    if (isClosed) return this.onClose();
    const isOverloaded = this.#driver.backlogLimit?.isExceeded === true;
    const room = isOverloaded ? 0 : freeSlots + (this.#countsPlaces ? freePlaces : 0);
    if (room === 0) this.checkAt = isOverloaded ? now() + LOOP_POLL : opensAt;
    while (this.#promised < room && this.#ready.size > 0) {
      this.#promised++;
      this.#remove(this.#readyInOrder.next().value as ReadyCaller).resolve();
    }
    if (this.#promised === 0 || this.#lapsing) return;
    this.#lapsing = true;
    afterTurn(() => {
      this.#lapsing = false;
      this.#promised = 0;
      if (this.#ready.size > 0) this.#driver.wake();
    });
  }

  #remove(caller: ReadyCaller): ReadyCaller {
    this.#ready.delete(caller);
    if (caller.signal !== undefined) unwatchSignal(caller.signal, caller);
    return caller;
  }
}
