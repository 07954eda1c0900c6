import { Pacer, SAMPLES_PER_TURN } from '../pacer.js';
import type { Family, Sample } from './families.js';
import type { Roster } from './roster.js';

export type Collected = Omit<Family, 'read'> & { values: Sample[] };

/** Stands in for a client's own metrics, whose Histogram can only be filled one observation at a time. */
export class Collector {
  /** An OpenMetrics registry takes `_total` off a counter's name by writing here. */
  name: string;
  readonly help: string;
  readonly type: Family['type'];
  readonly aggregator: Family['aggregator'];

  constructor(
    private readonly family: Family,
    readonly roster: Roster,
  ) {
    this.name = family.name;
    this.help = family.help;
    this.type = family.type;
    this.aggregator = family.aggregator;
  }

  async get(): Promise<Collected> {
    const parts: Sample[][] = [];
    await this.inParts(({ values }) => parts.push(values));
    return this.#holding(([] as Sample[]).concat(...parts));
  }

  /** Hands over one part or more, with a turn of the event loop between them. Only a sole part can be empty. */
  async inParts(take: (part: Collected) => unknown): Promise<void> {
    const pacer = new Pacer();
    let samples: Sample[] = [];
    for (const metrics of await this.roster.read()) {
      const more = this.family.read(metrics);
      if (samples.length >= SAMPLES_PER_TURN && more.length > 0) {
        await take(this.#holding(samples));
        await pacer.after(samples.length);
        samples = [];
      }
      samples.push(...more);
    }
    await take(this.#holding(samples));
  }

  reset(): void {
    // `registry.resetMetrics()` calls this, but the numbers belong to the pools.
  }

  #holding(values: Sample[]): Collected {
    const { name, help, type, aggregator } = this;
    return { name, help, type, aggregator, values };
  }
}
