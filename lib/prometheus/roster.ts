import type { Pool } from 'spillway';
import type { Metrics } from '../internal.js';
import { readMetrics } from '../metrics.js';
import { Pacer } from '../pacer.js';
import { sizeOf } from '../series.js';

export interface Registration {
  pool: Pool;
  /** False once any registry that it was made in has been cleared. */
  isWhole: () => boolean;
}

/** The pools that one registry exports. */
export class Roster {
  readonly byName = new Map<string, Registration>();
  #next: Promise<Metrics[]> | undefined;

  /** A scrape asks every family in one go. They share a reading, which begins when all have asked. */
  read(): Promise<Metrics[]> {
    return (this.#next ??= Promise.resolve().then(() => {
      this.#next = undefined;
      return this.#readEach();
    }));
  }

  async #readEach(): Promise<Metrics[]> {
    const pacer = new Pacer();
    const readings: Metrics[] = [];
    for (const { pool } of [...this.byName.values()]) {
      const metrics = readMetrics(pool);
      readings.push(metrics);
      await pacer.after(sizeOf(metrics));
    }
    return readings;
  }
}
