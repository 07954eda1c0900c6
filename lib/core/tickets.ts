import type { Terms } from '../options/terms.js';
import type { Rejection } from '../protocol.js';
import type { Run } from './run.js';

/** An idle pool keeps tables up to this size, and gives back what a larger burst left behind. */
export const KEPT_ENTRIES = 1024;

/** A task, a batch, a batch's feed or a rest. Each has the methods for the decisions that can be made about it. */
export interface TicketHolder {
  start?(run: Run): void;
  /** `start`, short of the call. */
  take?(run: Run): void;
  reject?(rejection: Rejection): void;
  readOn?(awaitsPermit: boolean): void;
  /** Of one that stands in the queue for a task. */
  describe?(): Terms;
  /** Frees its ticket. */
  retire(): void;
  /** The scheduler is gone. It retires straight after. */
  crash?(error: Error): void;
}

/** The numbers by which the scheduler knows what has been submitted. */
export class Tickets {
  #holders: (TicketHolder | undefined)[] = [];
  /** A stack, of which the first `#freeCount` count. Popping would shrink and regrow the array all the time. */
  #free: number[] = [];
  #freeCount = 0;
  #busy: Set<number> | undefined;

  get isEmpty(): boolean {
    return this.#freeCount === this.#holders.length;
  }

  get anyKeepBusy(): boolean {
    return this.#busy !== undefined && this.#busy.size > 0;
  }

  /** Until it is freed, the pool is not idle, even while it holds no slot and no place. */
  keepBusy(ticket: number): void {
    (this.#busy ??= new Set()).add(ticket);
  }

  /** `free`, for a ticket that may be keeping the pool busy. */
  freeBatch(ticket: number): void {
    this.#busy?.delete(ticket);
    this.free(ticket);
  }

  issue(holder: TicketHolder): number {
    const ticket = this.#freeCount > 0 ? (this.#free[--this.#freeCount] as number) : this.#holders.length;
    this.#holders[ticket] = holder;
    return ticket;
  }

  holderOf(ticket: number): TicketHolder {
    return this.#holders[ticket] as TicketHolder;
  }

  /** Only once the scheduler has made its last decision about it. */
  free(ticket: number): void {
    this.#holders[ticket] = undefined;
    this.#free[this.#freeCount++] = ticket;
  }

  holders(): TicketHolder[] {
    return this.#holders.filter((holder) => holder !== undefined);
  }

  /** Only while it is empty. */
  shrink(): void {
    if (this.#holders.length <= KEPT_ENTRIES) return;
    this.#holders = [];
    this.#free = [];
    this.#freeCount = 0;
  }
}
