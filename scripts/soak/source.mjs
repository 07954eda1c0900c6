import { sleep } from './clocks.mjs';
import { hit } from './coverage.mjs';
import { Failure } from './outcomes.mjs';
import { fail } from './verdict.mjs';

/** A batch's items as an array, an iterator or an async one, with a note of how they were read. */
export class Source {
  read = 0;
  /** It was read to its end, failed, or was closed. */
  isFinished = false;
  hasFailed = false;
  /** Called after an item is read. */
  onRead;
  #submission;
  #items;
  #failsAt = -1;
  #isReading = false;

  constructor(submission, items, form) {
    const { random } = submission.round;
    hit('source', form);
    this.#submission = submission;
    this.#items = items;
    if (form === 'array') {
      this.iterable = items;
      this.read = items.length;
      this.isFinished = true;
      return;
    }
    if (random.oneIn(12)) this.#failsAt = random.below(items.length);
    const next = () => {
      if (this.#isReading) fail('a source was read twice at once');
      this.#isReading = true;
      if (form === 'iterator') return this.#step();
      return (random.oneIn(4) ? sleep(1) : Promise.resolve()).then(() => this.#step());
    };
    const iterator = { next, return: () => this.#close() };
    this.iterable = { [form === 'async' ? Symbol.asyncIterator : Symbol.iterator]: () => iterator };
  }

  #step() {
    const { round, subject } = this.#submission;
    round.reenter('source', subject);
    this.#isReading = false;
    if (this.read === this.#failsAt) {
      hit('source', 'failing');
      this.hasFailed = true;
      this.isFinished = true;
      throw new Failure();
    }
    if (this.read === this.#items.length) {
      this.isFinished = true;
      return { done: true };
    }
    const value = this.#items[this.read++];
    this.onRead?.();
    return { done: false, value };
  }

  #close() {
    const { round, subject } = this.#submission;
    this.isFinished = true;
    round.reenter('source', subject);
    return { done: true };
  }
}
