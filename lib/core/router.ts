import {
  type Blocker,
  type Cause,
  type Circuit,
  type Decisions,
  handleAt,
  Layout,
  lengthAt,
  type Reason,
  type Rejection,
} from '../protocol.js';
import { warnThrew } from '../warnings.js';
import { Adaptation } from './adaptation.js';
import type { Driver } from './driver.js';
import { neutralScope } from './scope.js';

/** Hands each of a pool's decisions to whatever it is about. */
export class Router implements Decisions {
  readonly #driver: Driver;
  /** Of the exchange. */
  #time = NaN;
  /** The part of the page that has yet to be routed. */
  #next = 0;
  #end = 0;

  constructor(driver: Driver) {
    this.#driver = driver;
  }

  /** The page stays whole while user code runs, since only a flush writes one. */
  route(end: number, time: number): void {
    this.#time = time;
    this.#next = this.#end = end;
    for (let at: number = Layout.Decisions; at < end; at = this.#next) {
      this.#next = at + lengthAt(at);
      try {
        handleAt(at, this);
      } catch (error) {
        // The rest of the page is about other tasks.
        warnThrew('An object given to the pool', error);
      }
    }
  }

  /** For user code that looks inside the pool while a page is being routed. */
  startsAhead(): { ticket: number; since: number }[] {
    const starts: { ticket: number; since: number }[] = [];
    const onStart: Decisions['onStart'] = (ticket, _id, since) => starts.push({ ticket, since });
    const handler = new Proxy({} as Decisions, { get: (_, name) => (name === 'onStart' ? onStart : () => {}) });
    for (let at = this.#next; at < this.#end; at += lengthAt(at)) handleAt(at, handler);
    return starts;
  }

  onStart(
    ticket: number,
    id: number,
    submittedAt: number,
    running: number,
    concurrency: number,
    waitedFor: Blocker | undefined,
  ): void {
    const run = this.#driver.runs.open(id);
    run.noteStart(submittedAt, this.#time, running, concurrency, waitedFor);
    this.#driver.tickets.holderOf(ticket).start?.(run);
  }

  onSuccessor(ticket: number, submittedAt: number): void {
    this.#driver.credit.noteSuccessor(ticket, submittedAt);
  }

  onReject(ticket: number, rejection: Rejection): void {
    this.#driver.tickets.holderOf(ticket).reject?.(rejection);
  }

  onRefuseFeed(ticket: number, rejection: Rejection): void {
    this.#driver.tickets.holderOf(ticket).reject?.(rejection);
  }

  onRetire(ticket: number): void {
    this.#driver.tickets.holderOf(ticket).retire();
  }

  onReadOn(ticket: number, awaitsPermit: boolean): void {
    this.#driver.tickets.holderOf(ticket).readOn?.(awaitsPermit);
  }

  onBackoff(id: number, pause: number): void {
    this.#driver.runs.find(id)?.announceRetry(pause);
  }

  onAttempt(id: number): void {
    this.#driver.runs.find(id)?.attempt();
  }

  onGiveUp(id: number): void {
    this.#driver.runs.find(id)?.giveUp();
  }

  onInterrupt(id: number, reason: Reason): void {
    this.#driver.runs.find(id)?.interrupt(reason);
  }

  onAbandon(id: number): void {
    this.#driver.runs.find(id)?.abandon();
  }

  onForget(key: number, spell: number): void {
    this.#driver.keys?.forget(key, spell);
  }

  /** A flush has the context of whoever brought it on, whose children a listener's tasks would then be. */
  onBreaker(key: number, circuit: Circuit): void {
    neutralScope.runInAsyncScope(() => this.#driver.observer?.breaker(this.#driver.keys?.nameOf(key), circuit));
  }

  onAdapt(cause: Cause): void {
    neutralScope.runInAsyncScope(() => this.#driver.observer?.concurrency(Adaptation.reasonOf(cause)));
  }
}
