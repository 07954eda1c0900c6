// An HTTP/1 client's close arrives behind its body, and Node stops reading a socket once a little of that body lies
// unread. So a waiting request gets a larger buffer. The body stays in the request: taking it out and putting it back
// would mark the stream as read, which body parsers refuse.
import { IncomingMessage } from 'node:http';
import type { Response } from './closing.js';

/** A power of two, since a stream rounds its buffer up to one. */
const MAX_BYTES_EACH = 2 ** 20;
/** For the whole thread, since a queue may be unbounded. */
const MAX_BYTES_IN_ALL = 64 * MAX_BYTES_EACH;

let reservedBytes = 0;

/** Lets the body of a waiting request arrive, within the bounds. Returns what to call when the wait is over. */
export function readAhead(response: Response): (() => void) | undefined {
  const request = response.req;
  // HTTP/2 reports a reset whatever is unread.
  if (!(request instanceof IncomingMessage)) return undefined;
  const size = expectedSize(request);
  if (!(size > request.readableHighWaterMark && size <= MAX_BYTES_EACH)) return undefined;

  let reserved = 0;
  // A turn later, a request that found a free slot has gone on, untouched.
  const start = setImmediate(() => {
    if (!isStalling(request, size) || reservedBytes + size > MAX_BYTES_IN_ALL) return;
    reservedBytes += reserved = size;
    // Asking for more than has come takes nothing, and raises the stream's high-water mark.
    request.read(size);
    // Node discards an ignored body, to reach the connection's next request, only if `read` was never called.
    response.once('finish', () => {
      if (!request.readableDidRead) request.resume();
    });
  });
  return () => {
    clearImmediate(start);
    reservedBytes -= reserved;
  };
}

function expectedSize({ headers }: IncomingMessage): number {
  return headers['transfer-encoding'] === undefined ? Number(headers['content-length']) : MAX_BYTES_EACH;
}

/** More is to come, and nobody else has taken charge of reading it. */
function isStalling(request: IncomingMessage, size: number): boolean {
  return !request.complete && request.readableFlowing === null && request.readableLength < size;
}
