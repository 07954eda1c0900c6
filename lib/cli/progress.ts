import type { TuneStep } from 'spillway';
import type { Calls } from './calls.js';
import { amount, percent } from './format.js';

const REDRAW_INTERVAL = 100;
const BAR_WIDTH = 20;

/** On stderr: a line for each finished step and, on a terminal, one that follows the step under way. */
export class Progress {
  readonly #calls: Calls;
  readonly #duration: number;
  readonly #timer: NodeJS.Timeout | undefined;
  #step = 1;
  #start = { time: performance.now(), ended: 0, failed: 0 };

  constructor(name: string, duration: number, calls: Calls) {
    this.#calls = calls;
    this.#duration = duration;
    console.error(`Tuning ${name}, ${amount(duration / 1000)} s a step`);
    if (process.stderr.isTTY && process.env.TERM !== 'dumb') {
      this.#timer = setInterval(() => this.#draw(), REDRAW_INTERVAL).unref();
    }
  }

  finishStep({ concurrency, throughput, p95, errorRatio }: TuneStep): void {
    this.#show('');
    console.error(
      `limit ${concurrency}: ${amount(throughput)} tasks/s, p95 ${amount(p95)} ms, ${percent(errorRatio)} errors`,
    );
    this.#step++;
    this.#start = { time: performance.now(), ended: this.#calls.ended, failed: this.#calls.failed };
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#show('');
  }

  #draw(): void {
    const { time, ended, failed } = this.#start;
    const share = (performance.now() - time) / this.#duration;
    const bar = '#'.repeat(Math.min(1, share) * BAR_WIDTH).padEnd(BAR_WIDTH, '-');
    const counts = `${this.#calls.ended - ended} calls, ${this.#calls.failed - failed} errors`;
    this.#show(`step ${this.#step}: [${bar}] ${counts}${share > 1 ? ', finishing' : ''}`);
  }

  #show(line: string): void {
    if (this.#timer === undefined) return;
    // A line that wraps could not be drawn over.
    process.stderr.write(`\r${line.slice(0, (process.stderr.columns || Infinity) - 1)}\x1b[K`);
  }
}
