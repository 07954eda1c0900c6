import { EventEmitter } from 'node:events';
import { Membership, type Message } from '../binding.js';
import { connection } from '../core/channel.js';
import type { Driver } from '../core/driver.js';
import type { SharedHandle } from '../core/ports.js';
import { KeepAlive } from '../core/keep-alive.js';
import { neutralScope } from '../core/scope.js';
import { checkOptions, wrongType } from '../options/check.js';
import { checkConcurrency, checkRate } from '../options/limits.js';
import { emitSafely, warn } from '../warnings.js';
import type { RedisLimitEvents, SharedLimit } from './types.js';

const UPDATE_OPTIONS = new Set(['concurrency', 'rate']);

type Stats = Awaited<ReturnType<SharedLimit['stats']>>;

/** `process.exit()` runs no native cleanup, and permits that are not given back stay taken for a whole lease. */
const open = new Set<Membership>();
function departAll(): void {
  for (const membership of open) membership.dispose();
  Membership.awaitDepartures();
}

export function checkShared(shared: SharedLimit | undefined): Member | undefined {
  if (shared === undefined || shared instanceof Member) return shared;
  throw wrongType('shared', 'a limit made by processLimit or redisLimit', shared);
}

/** This thread's side of a shared limit. It passes wake-ups on to the pools that have mail. */
export class Member extends EventEmitter<RedisLimitEvents> implements SharedLimit, SharedHandle {
  readonly name: string;
  /** By the id of each one's channel. */
  readonly #busyPools = new Map<number, Driver>();
  readonly #waitingPools = new Set<Driver>();
  readonly #membership: Membership;
  readonly #requests = new Map<number, (reply: Message) => void>();
  readonly #keepAlive = new KeepAlive();
  #requestsMade = 0;
  #closing: Promise<void> | undefined;

  constructor(name: string, join: (wake: () => void) => Membership) {
    super();
    this.name = name;
    this.#membership = neutralScope.runInAsyncScope(() => join(() => this.#onWake()));
    if (open.size === 0) process.on('exit', departAll);
    open.add(this.#membership);
  }

  get closed(): boolean {
    return this.#closing !== undefined;
  }

  async update(options: Parameters<SharedLimit['update']>[0]): Promise<void> {
    checkOptions('options', options, UPDATE_OPTIONS);
    const concurrency = options.concurrency === undefined ? undefined : checkConcurrency(options.concurrency);
    const rate = options.rate === null ? { limit: 0, interval: 0 } : checkRate(options.rate);
    this.#checkOpen();
    await this.#request((id) => this.#membership.update(id, concurrency, rate?.limit, rate?.interval ?? 0));
  }

  async stats(): Promise<Stats> {
    this.#checkOpen();
    return this.#request((id) => this.#membership.stats(id));
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#leave());
  }

  attach(pool: Driver): void {
    pool.channel.inspect();
    if (this.closed) pool.send.close(0);
    else connection.attach(pool.channel.id, this.#membership);
  }

  /** Only busy pools are kept, so that one that is dropped can be collected. */
  noteBusy(pool: Driver, busy: boolean): void {
    if (busy) this.#busyPools.set(pool.channel.id, pool);
    else this.#busyPools.delete(pool.channel.id);
  }

  noteWaiting(pool: Driver, waiting: boolean): void {
    if (waiting) this.#waitingPools.add(pool);
    else this.#waitingPools.delete(pool);
    this.#holdProcess();
  }

  async #leave(): Promise<void> {
    const left = this.#request((id) => this.#membership.leave(id));
    for (const pool of this.#busyPools.values()) pool.wake();
    // What could not be given back comes back when its lease ends.
    await left.catch(() => {});
    this.#membership.dispose();
    open.delete(this.#membership);
    if (open.size === 0) process.off('exit', departAll);
    this.#keepAlive.close();
  }

  #checkOpen(): void {
    if (this.closed) throw new Error(`The shared limit '${this.name}' is closed`);
  }

  #request(send: (id: number) => void): Promise<Stats> {
    // What was submitted earlier in this tick comes before the request.
    for (const pool of this.#busyPools.values()) pool.channel.inspect();
    return new Promise((resolve, reject) => {
      const id = (this.#requestsMade = (this.#requestsMade + 1) % 2 ** 31);
      send(id);
      this.#requests.set(id, ({ stats, error }) => (stats ? resolve(stats) : reject(new Error(error))));
      this.#readMessages();
    });
  }

  #onWake(): void {
    for (const id of this.#membership.takePoolsWithMail()) this.#busyPools.get(id)?.wake();
    this.#readMessages();
  }

  #readMessages(): void {
    for (const message of this.#membership.takeMessages()) {
      if (message.request === undefined) {
        this.#announce(message.error);
      } else {
        this.#requests.get(message.request)?.(message);
        this.#requests.delete(message.request);
      }
    }
    this.#holdProcess();
  }

  #announce(cause: string | undefined): void {
    if (this.closed) return;
    if (cause === undefined) return emitSafely(this as EventEmitter, 'available');
    // A wrong password would otherwise look like tasks that never start.
    if (this.listenerCount('unavailable') === 0) warn('SPILLWAY_UNAVAILABLE', `${cause} (${this.name})`);
    emitSafely(this as EventEmitter, 'unavailable', new Error(cause));
  }

  #holdProcess(): void {
    this.#keepAlive.hold(this.#waitingPools.size + this.#requests.size > 0);
  }
}
