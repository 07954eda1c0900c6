import { EventEmitter } from 'node:events';
import { type Declaration, Membership, type Message, type SharedUpdate } from '../binding.js';
import { connection } from '../core/bridge/native.js';
import { KeepAlive } from '../core/loop/keep-alive.js';
import { neutralScope } from '../core/loop/scope.js';
import { remaindersOf } from '../core/names/remainders.js';
import type { Remainders } from '../limit-types.js';
import type { SharedHandle, SharingPool } from '../core/ports.js';
import { wrongType } from '../options/check.js';
import { parseCooldown } from '../options/cooldown.js';
import { type LimitsFor, parseKeyOption } from '../options/keys.js';
import { parseUpdate, quotaOfWord, quotaWord } from '../options/shared.js';
import type { SharedKeySettings } from '../protocol.js';
import { emitSafely, warn } from '../warnings.js';
import { KeyOverrides, sharedNameOf } from './keys.js';
import type { RedisLimitEvents, SharedLimit } from './types.js';

type Stats = Awaited<ReturnType<SharedLimit['stats']>>;

/** `process.exit()` runs no native cleanup, and permits that are not given back stay taken for a whole lease. */
const open = new Set<Membership>();
function departAll(): void {
  for (const membership of open) membership.dispose();
  Membership.awaitDepartures();
}

export function checkShared(shared: SharedLimit | undefined): LimitHandle | undefined {
  if (shared === undefined || shared instanceof LimitHandle) return shared;
  throw wrongType('shared', 'a limit made by processLimit or redisLimit', shared);
}

/** One user's handle on a shared limit. It wakes the pools that have something in their inboxes. */
export class LimitHandle extends EventEmitter<RedisLimitEvents> implements SharedLimit, SharedHandle {
  readonly name: string;
  /** Only busy pools are kept, by id, so that a pool that is dropped can be collected. */
  readonly #busyPools = new Map<number, SharingPool>();
  readonly #waitingPools = new Set<SharingPool>();
  readonly #membership: Membership;
  readonly #requests = new Map<number, (reply: Message) => void>();
  readonly #keepAlive: KeepAlive;
  readonly #overrides: KeyOverrides;
  /** The quotas that this handle has named. Its tasks may name them, whatever another member has made of the limit. */
  #named: Pick<SharedUpdate, 'quotas' | 'perKey'>;
  #requestsMade = 0;
  #closing: Promise<void> | undefined;

  constructor(
    name: string,
    { whole, perKey }: Declaration,
    limitsFor: LimitsFor | undefined,
    join: (wake: () => void) => Membership,
  ) {
    super();
    this.name = name;
    this.#membership = neutralScope.runInAsyncScope(() => join(() => this.#onWake()));
    this.#keepAlive = new KeepAlive();
    this.#overrides = new KeyOverrides(this.#membership, limitsFor);
    this.#named = { quotas: whole.quotas, perKey: perKey ?? null };
    if (open.size === 0) process.on('exit', departAll);
    open.add(this.#membership);
  }

  get closed(): boolean {
    return this.#closing !== undefined;
  }

  async update(options: Parameters<SharedLimit['update']>[0]): Promise<void> {
    const update = parseUpdate(options);
    const limitsFor = options.perKey?.limitsFor;
    this.#checkOpen();
    this.#overrides.number([...(update.quotas ?? []), ...(update.perKey?.quotas ?? [])]);
    this.#named = { ...this.#named, ...update };
    if (update.perKey !== undefined) this.#overrides.limitsFor = limitsFor;
    this.#collectAll();
    await this.#request((id) => this.#membership.update(id, update));
  }

  async cooldown(duration: number | string, options?: { key?: string | undefined }): Promise<void> {
    const { pause, key } = parseCooldown(duration, options);
    const name = this.#nameForCooldown(key);
    for (const pool of this.#busyPools.values()) pool.noteSharedCooldown(pause, key);
    await this.#request((id) => this.#membership.cooldown(id, pause, name));
  }

  async clearCooldown(options?: { key?: string | undefined }): Promise<void> {
    const name = this.#nameForCooldown(parseKeyOption(options));
    await this.#request((id) => this.#membership.clearCooldown(id, name));
  }

  async stats(): Promise<Stats> {
    this.#checkOpen();
    return (await this.#request((id) => this.#membership.stats(id))).stats as Stats;
  }

  async remaining(options?: { key?: string | undefined }): Promise<Remainders> {
    const key = parseKeyOption(options);
    this.#checkOpen();
    const [name, rules] = key === undefined ? [] : [sharedNameOf(key), this.#overrides.rulesOf(key)];
    const { balances = [] } = await this.#request((id) => this.#membership.remaining(id, name, rules));
    return remaindersOf(balances.map(({ quota, ...rest }) => ({ quota: quota && quotaOfWord(quota), ...rest })));
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#leave());
  }

  attach(pool: SharingPool): boolean {
    if (!this.closed) connection.attach(pool.id, this.#membership);
    return !this.closed;
  }

  get hasKeys(): boolean {
    return this.#membership.hasKeys();
  }

  get asksForKeys(): boolean {
    return this.#overrides.limitsFor !== undefined;
  }

  describeKey(key: string, name: SharedKeySettings['name'] = sharedNameOf(key)): SharedKeySettings {
    return { name, overrides: this.#overrides.of(key) };
  }

  hasQuota(name: string): boolean {
    const word = quotaWord(name);
    // A closed limit refuses the task, which is the better error.
    if (this.closed || this.#overrides.quotaWords.has(word) || this.#membership.hasQuota(word)) return true;
    return [this.#named.quotas, this.#named.perKey?.quotas].some((quotas) => quotas?.some((it) => it.name === word));
  }

  nameQuotas(pool: SharingPool, names: readonly string[]): void {
    connection.nameQuotas(pool.id, names.map(quotaWord));
  }

  coolDownAll(duration: number): void {
    // It fails only in an outage or after `close`, and the `unavailable` event reports an outage.
    this.cooldown(duration).catch(() => {});
  }

  afterReturns(callback: () => void): void {
    if (this.#closing === undefined) this.#send((id) => this.#membership.awaitReturns(id), callback);
    else void this.#closing.then(callback);
  }

  noteActivity(pool: SharingPool, isBusy: boolean, awaitsPermits: boolean): void {
    if (isBusy) this.#busyPools.set(pool.id, pool);
    else this.#busyPools.delete(pool.id);
    if (awaitsPermits === this.#waitingPools.has(pool)) return;
    if (awaitsPermits) this.#waitingPools.add(pool);
    else this.#waitingPools.delete(pool);
    this.#updateKeepAlive();
  }

  async #leave(): Promise<void> {
    this.#collectAll();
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

  #nameForCooldown(key: string | undefined): number[] | undefined {
    this.#checkOpen();
    if (key === undefined) return undefined;
    if (!this.hasKeys) throw wrongType('perKey', 'set on the shared limit, since a cooldown has a `key`', undefined);
    return sharedNameOf(key);
  }

  /** What was submitted earlier in this tick comes before the request, and what is submitted after its answer knows of it. */
  async #request(send: (id: number) => void): Promise<Message> {
    this.#syncPools();
    const reply = await new Promise<Message>((resolve) => this.#send(send, resolve));
    this.#collectAll();
    if (reply.error !== undefined) throw new Error(reply.error);
    return reply;
  }

  #syncPools(): void {
    for (const pool of this.#busyPools.values()) pool.sync();
  }

  #collectAll(): void {
    for (const pool of this.#busyPools.values()) pool.collectAll();
  }

  #send(send: (id: number) => void, onReply: (reply: Message) => void): void {
    const id = (this.#requestsMade = (this.#requestsMade + 1) % 2 ** 31);
    send(id);
    this.#requests.set(id, onReply);
    this.#readMessages();
  }

  #onWake(): void {
    for (const id of this.#membership.takeWokenPools()) this.#busyPools.get(id)?.wake();
    this.#readMessages();
  }

  #readMessages(): void {
    for (const message of this.#membership.takeMessages()) {
      if (message.isOverruled) {
        warn(
          'SPILLWAY_MEMBERS_DISAGREE',
          `The members of the shared limit '${this.name}' disagree on its options. Another's apply for as long as it is open`,
        );
      } else if (message.request === undefined) {
        this.#announce(message.error);
      } else {
        this.#requests.get(message.request)?.(message);
        this.#requests.delete(message.request);
      }
    }
    this.#updateKeepAlive();
  }

  #announce(cause: string | undefined): void {
    if (this.closed) return;
    if (cause === undefined) return emitSafely(this as EventEmitter, 'available');
    // A wrong password would otherwise look like tasks that never start.
    if (this.listenerCount('unavailable') === 0) warn('SPILLWAY_UNAVAILABLE', `${cause} (${this.name})`);
    emitSafely(this as EventEmitter, 'unavailable', new Error(cause));
  }

  #updateKeepAlive(): void {
    this.#keepAlive.hold(this.#waitingPools.size + this.#requests.size > 0);
  }
}
