import { now } from '../clock.js';
import type { Driver } from './driver.js';
import { NO_KEY } from './keys.js';

/** The scheduler's clock may be ahead by a rounding error. */
const ROUNDING = 1e-3;

/** The scheduler enforces cooldowns. This catches an attempt that it had decided on just before one began. */
export class Cooldowns {
  readonly #driver: Driver;
  #until = 0;

  constructor(driver: Driver) {
    this.#driver = driver;
  }

  /** For the whole pool, without a key. */
  begin(duration: number, key: string | undefined): void {
    const { keys, send } = this.#driver;
    const keyId = keys?.pin(key) ?? NO_KEY;
    const time = now();
    if (keyId === NO_KEY) this.#until = Math.max(this.#until, time + duration);
    else keys?.noteCooldown(keyId, time + duration);
    send.clock(time);
    send.cooldown(keyId, time + duration);
    keys?.release(keyId);
  }

  holds(keyId: number): boolean {
    return now() + ROUNDING < Math.max(this.#until, this.#driver.keys?.cooledUntil(keyId) ?? 0);
  }
}
