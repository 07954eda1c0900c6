// A connection to the core as WebAssembly. The other side of it is src/binding/wasm.rs.
import { Layout } from '../protocol.js';
import type { Connection } from './types.js';

const enum Outcome {
  Done,
  Failed,
  UnknownPool,
}

interface Exports {
  readonly memory: { readonly buffer: ArrayBuffer };
  start(): number;
  exchange(): Outcome;
  free_pool(pool: number): void;
  question(length: number): number;
  ask(): Outcome;
  text_address(): number;
  text_length(): number;
  clear_text(): void;
}

/** An answer follows the header, and begins with the index after its last decision. */
const ANSWER = Layout.Time + 1;

class Instance {
  readonly exports: Exports;
  readonly #address: number;
  #buffer = new Float64Array(0);

  constructor(module: WebAssembly.Module) {
    this.exports = new WebAssembly.Instance(module).exports as Exports;
    this.#address = this.exports.start();
  }

  /** Rust's copy of the buffer. A view becomes empty when the memory grows. */
  get buffer(): Float64Array {
    return this.#buffer.length > 0 ? this.#buffer : (this.#buffer = this.numbersAt(this.#address));
  }

  numbersAt(address: number): Float64Array<ArrayBuffer> {
    // An address above 2 GB arrives as a negative number.
    return new Float64Array(this.exports.memory.buffer, address >>> 0);
  }

  takeText(): string {
    const { memory, text_address, text_length, clear_text } = this.exports;
    const text = Buffer.from(memory.buffer, text_address() >>> 0, text_length()).toString();
    clear_text();
    return text;
  }
}

export function connectionTo(module: WebAssembly.Module): new () => Connection {
  return class {
    traps = 0;
    #instance: Instance | undefined;
    #latestTrap: Error | undefined;

    exchanger(memory: Float64Array): () => void {
      const command = memory.subarray(0, Layout.Decisions);
      return () => {
        const instance = (this.#instance ??= new Instance(module));
        instance.buffer.set(command);
        let outcome: Outcome;
        try {
          outcome = instance.exports.exchange();
        } catch (cause) {
          throw this.#discard(instance, cause);
        }
        if (outcome !== Outcome.Done) throw this.#faultOf(instance, outcome);
        const { buffer } = instance;
        for (let at = ANSWER; at < Layout.Command; at++) memory[at] = buffer[at] as number;
        for (let at = Layout.Decisions, end = buffer[ANSWER] as number; at < end; at++)
          memory[at] = buffer[at] as number;
      };
    }

    ask(question: number[]): string {
      const instance = (this.#instance ??= new Instance(module));
      let outcome: Outcome;
      try {
        instance.numbersAt(instance.exports.question(question.length)).set(question);
        outcome = instance.exports.ask();
      } catch (cause) {
        throw this.#discard(instance, cause);
      }
      if (outcome !== Outcome.Done) throw this.#faultOf(instance, outcome);
      return instance.takeText();
    }

    free(pool: number): void {
      const instance = this.#instance;
      if (instance === undefined) return;
      try {
        instance.exports.free_pool(pool);
      } catch (cause) {
        // A finalizer calls this, so an error would end the process.
        this.#discard(instance, cause);
      }
    }

    /** The garbage collector sees this memory by itself. */
    countPools(): void {}

    /** Nothing calls these two, since no shared limit can be made. */
    attach(): void {}
    nameQuotas(): void {}

    /** A trap does not unwind, so nothing in that memory can be trusted. The next call makes a new instance. */
    #discard(instance: Instance, cause: unknown): Error {
      this.#instance = undefined;
      this.traps++;
      const reason = instance.takeText() || String(cause);
      const message = `spillway's WebAssembly trapped, which ends every pool that this thread had: ${reason}`;
      return (this.#latestTrap = new Error(message, { cause }));
    }

    /** A pool that the instance does not know was lost with an earlier one. */
    #faultOf(instance: Instance, outcome: Outcome): Error {
      const fault = new Error(instance.takeText());
      return outcome === Outcome.UnknownPool ? (this.#latestTrap ?? fault) : fault;
    }
  };
}
