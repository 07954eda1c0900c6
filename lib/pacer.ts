import { setImmediate } from 'node:timers/promises';

/** A few milliseconds of work. A pool or two stay under it, so an ordinary export waits for nothing. */
export const SAMPLES_PER_TURN = 2000;

/** Gives the event loop turns in a long export. It counts samples, since the clock may be a fake one. */
export class Pacer {
  #sinceTurn = 0;

  async after(samples: number): Promise<void> {
    this.#sinceTurn += samples;
    if (this.#sinceTurn < SAMPLES_PER_TURN) return;
    this.#sinceTurn = 0;
    await setImmediate();
  }
}
