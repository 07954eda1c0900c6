import { lookupKey } from './lookup.js';

export const NO_KEY = 0;

interface Entry {
  readonly lookup: string | bigint;
  readonly id: number;
  users: number;
}

/** Numbers a pool's keys for the scheduler, from 1. A key is forgotten as soon as no task has it. */
export class Keys {
  readonly #byKey = new Map<Entry['lookup'], Entry>();
  #byId: (Entry | undefined)[] = [undefined];
  #freeIds: number[] = [];

  retain(key: string | undefined): number {
    if (key === undefined) return NO_KEY;
    const lookup = lookupKey(key);
    let entry = this.#byKey.get(lookup);
    if (entry === undefined) {
      entry = { lookup, id: this.#freeIds.pop() ?? this.#byId.length, users: 0 };
      this.#byKey.set(lookup, (this.#byId[entry.id] = entry));
    }
    entry.users++;
    return entry.id;
  }

  release(id: number): void {
    const entry = this.#byId[id];
    if (entry === undefined || --entry.users > 0) return;
    this.#byKey.delete(entry.lookup);
    this.#byId[id] = undefined;
    this.#freeIds.push(id);
    if (this.#byKey.size > 0) return;
    this.#byId = [undefined];
    this.#freeIds = [];
  }
}
