// Generated from lib/ by `npm run types`.
/// <reference types="node" />

import { ServerResponse, IncomingMessage } from 'node:http';
import { Http2ServerResponse, Http2ServerRequest } from 'node:http2';
import { Pool, TaskOptions } from 'spillway';

/** Aborts, with an AbortError, if the client leaves before the response ends. */
declare function clientSignal(response: ServerResponse | Http2ServerResponse): AbortSignal;
/**
 * Middleware for node:http, Express or a Fastify hook: a request holds a slot from `next()` until its response
 * closes. A refused one is answered here, with the error's status and headers; one whose client left is dropped.
 * The pool's `retry` and `timeout` do not apply. A throwing `options` goes to `next`. In a `reentrant` pool, the calls
 * that a request makes are its children.
 */
declare function limitRequests<Req extends IncomingMessage | Http2ServerRequest>(
  pool: Pool,
  options?: (request: Req) => Omit<TaskOptions, 'retry' | 'timeout' | 'signal'>,
): (request: Req, response: ServerResponse | Http2ServerResponse, next: (error?: Error) => void) => void;

export { clientSignal, limitRequests };
