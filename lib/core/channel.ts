// The way to the Rust scheduler. A crossing costs as much as a whole task, so the commands of all pools collect in one
// buffer and cross together: in the next flush, or sooner when an answer is needed now.
import { Connection } from '../binding.js';
import { Layout, memory, Mode, setRequest, type Sink } from '../protocol.js';
import { PoolIds } from './pool-ids.js';

const HEADER_LENGTH = 2;
const NOBODY = -1;

export const connection = new Connection();
const exchange = connection.exchanger(memory);
const ids = new PoolIds(connection);

/** The last segment of the buffer: whose it is, where its header stands and where it ends. */
const segment = { pool: NOBODY, start: 0, end: Layout.Commands as number };

export let crossings = 0;

function cross(pool: number, mode: Mode, time: number): void {
  endSegment();
  setRequest(pool, mode, time, segment.end);
  segment.end = Layout.Commands;
  crossings = (crossings + 1) | 0;
  exchange();
}

/** A broken pool fails every exchange, so the error is left for its own next poll. */
function crossQuietly(pool: number, mode: Mode): void {
  try {
    cross(pool, mode, 0);
  } catch {
    memory.fill(0, 0, Layout.Commands);
  }
}

function endSegment(): void {
  if (segment.pool !== NOBODY) memory[segment.start + 1] = segment.end;
  segment.pool = NOBODY;
}

function beginSegment(pool: number, length: number): void {
  if (segment.end + HEADER_LENGTH + length > Layout.Decisions) crossQuietly(pool, Mode.Apply);
  endSegment();
  memory[segment.end] = segment.pool = pool;
  segment.start = segment.end;
  segment.end += HEADER_LENGTH;
}

export function freePool(pool: number): void {
  crossQuietly(pool, Mode.Free);
  ids.free(pool);
}

export class Channel implements Sink {
  readonly id = ids.issue();

  reserve(length: number): number {
    if (segment.pool !== this.id || segment.end + length > Layout.Decisions) beginSegment(this.id, length);
    const at = segment.end;
    segment.end = at + length;
    return at;
  }

  /** Fires the timers, and fills `page` and `credit`. Throws if the pool is broken. */
  poll(time: number): void {
    cross(this.id, Mode.Poll, time);
  }

  /** Fills `status` and `credit`. Decisions wait for the next poll. */
  inspect(): void {
    crossQuietly(this.id, Mode.Inspect);
  }
}
