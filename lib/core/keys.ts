import { type FullKeyLimits, type KeyPolicy, limitsOf } from '../options/keys.js';
import type { KeySettings } from '../protocol.js';
import type { Driver } from './driver.js';
import { lookupKey } from './lookup.js';

export const NO_KEY = 0;

interface Entry {
  readonly key: string;
  readonly lookup: string | bigint;
  readonly id: number;
  users: number;
  /** The shared limit's `keyRules` when its limits were asked for, or 0 without one. It is NaN for an idle key. */
  askedUnder: number;
  /** Whether they ever have been. */
  hasLimits: boolean;
  /** Tells the scheduler's word about this spell of idleness from one about an earlier. */
  spell: number;
  /** Whether the scheduler may have something on it that outlasts its tasks. */
  isRemembered: boolean;
  cooledUntil: number;
}

/** Numbers a pool's keys for the scheduler, from 1. An idle key is forgotten as soon as its past no longer matters. */
export class Keys {
  /** What the scheduler gives each key to begin with. */
  readonly defaults: KeySettings;
  readonly policy: KeyPolicy;

  readonly #driver: Driver;
  readonly #byKey = new Map<Entry['lookup'], Entry>();
  #byId: (Entry | undefined)[] = [undefined];
  #freeIds: number[] = [];
  #spells = 0;

  constructor(driver: Driver, policy: KeyPolicy) {
    this.#driver = driver;
    this.policy = policy;
    this.defaults = this.#settingsOf(policy.defaults);
  }

  /** For a task. If the key is idle this asks `limitsFor`, which may throw or call back into the pool. */
  retain(key: string | undefined): number {
    if (key === undefined) return NO_KEY;
    const lookup = lookupKey(key);
    const { shared, send } = this.#driver;
    const asksHere = this.policy.limitsFor !== undefined;
    const rules = shared?.keyRules ?? 0;
    if (!(asksHere || shared) || this.#byKey.get(lookup)?.askedUnder === rules) return this.#use(key, lookup).id;
    const limits = limitsOf(key, this.policy);
    const settings = limits === this.policy.defaults ? this.defaults : this.#settingsOf(limits);
    const sharedKey = shared?.describeKey(key);
    const entry = this.#use(key, lookup);
    entry.askedUnder = rules;
    entry.hasLimits = true;
    entry.isRemembered ||= hasWindows(limits);
    if (asksHere) send.setKey(entry.id, settings);
    if (sharedKey !== undefined) send.shareKey(entry.id, sharedKey.name, sharedKey.overrides);
    return entry.id;
  }

  /** Whether `retain` calls a hook of the user's. */
  get asksForLimits(): boolean {
    return this.policy.limitsFor !== undefined || this.#driver.shared?.asksForKeys === true;
  }

  /** For a cooldown, which needs none of the key's limits. */
  pin(key: string | undefined): number {
    return key === undefined ? NO_KEY : this.#use(key, lookupKey(key)).id;
  }

  /** For a charge to the key. It keeps the limits that it had, if it is still known. */
  hold(key: string | undefined): number {
    return key !== undefined && this.#byKey.get(lookupKey(key))?.hasLimits ? this.pin(key) : this.retain(key);
  }

  release(id: number): void {
    const entry = this.#byId[id];
    if (entry === undefined || --entry.users > 0) return;
    entry.askedUnder = NaN;
    if (entry.isRemembered) this.#driver.send.keyIdle(id, (entry.spell = this.#spells = (this.#spells + 1) % 2 ** 30));
    else this.#delete(entry);
  }

  forget(id: number, spell: number): void {
    const entry = this.#byId[id];
    if (entry?.users === 0 && entry.spell === spell) this.#delete(entry);
  }

  /** Of a key that is held. */
  noteCooldown(id: number, until: number): void {
    const entry = this.#byId[id] as Entry;
    entry.isRemembered = true;
    entry.cooledUntil = Math.max(entry.cooledUntil, until);
  }

  cooledUntil(id: number): number {
    return this.#byId[id]?.cooledUntil ?? 0;
  }

  nameOf(id: number): string | undefined {
    return this.#byId[id]?.key;
  }

  #use(key: string, lookup: Entry['lookup']): Entry {
    let entry = this.#byKey.get(lookup);
    if (entry === undefined) {
      const id = this.#freeIds.pop() ?? this.#byId.length;
      const isRemembered =
        this.policy.isFair || hasWindows(this.policy.defaults) || this.#driver.breaker?.isPerKey === true;
      entry = { key, lookup, id, users: 0, askedUnder: NaN, hasLimits: false, spell: -1, isRemembered, cooledUntil: 0 };
      this.#byKey.set(lookup, (this.#byId[id] = entry));
    }
    entry.users++;
    return entry;
  }

  #delete({ lookup, id }: Entry): void {
    this.#byKey.delete(lookup);
    this.#byId[id] = undefined;
    this.#freeIds.push(id);
    if (this.#byKey.size > 0) return;
    this.#byId = [undefined];
    this.#freeIds = [];
  }

  #settingsOf({ concurrency, maxQueue, rate, quotas, share }: FullKeyLimits): KeySettings {
    return {
      concurrency,
      maxQueue,
      rate,
      share,
      quotas: quotas ? this.#driver.quotaNames().declareForKey(quotas) : [],
    };
  }
}

function hasWindows({ rate, quotas }: FullKeyLimits): boolean {
  return rate !== undefined || quotas !== undefined;
}
