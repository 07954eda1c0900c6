// The `spillway/http` entry. It loads nothing of the core.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Http2ServerRequest, Http2ServerResponse } from 'node:http2';
import { types } from 'node:util';
import type { Permit, Pool, PoolError, TaskOptions } from 'spillway';
import { type Response, whenClosed } from './http/closing.js';
import { type Lender, WITHIN } from './internal.js';
import { checkHook, checkOptions, describe, wrongType } from './options/check.js';

const REQUEST_OPTIONS = new Set(['priority', 'maxWait', 'deadline', 'weight', 'key', 'kind']);
const signals = new WeakMap<Response, AbortSignal>();

/** Aborts, with an AbortError, if the client leaves before the response ends. */
export function clientSignal(response: ServerResponse | Http2ServerResponse): AbortSignal {
  checkResponse(response);
  let signal = signals.get(response);
  if (signal === undefined) {
    const controller = new AbortController();
    signals.set(response, (signal = controller.signal));
    whenClosed(response, (cutShort) => {
      if (cutShort) controller.abort(clientLeft());
    });
  }
  return signal;
}

/**
 * Middleware for node:http, Express or a Fastify hook: a request holds a slot from `next()` until its response
 * closes. A refused one is answered here, with the error's status and headers; one whose client left is dropped.
 * The pool's `retry` and `timeout` do not apply. A throwing `options` goes to `next`. In a `reentrant` pool, the calls
 * that a request makes are its children.
 */
export function limitRequests<Req extends IncomingMessage | Http2ServerRequest>(
  pool: Pool,
  options?: (request: Req) => Omit<TaskOptions, 'retry' | 'timeout' | 'signal'>,
): (request: Req, response: ServerResponse | Http2ServerResponse, next: (error?: Error) => void) => void {
  if (typeof (pool as Partial<Pool> | undefined)?.acquire !== 'function') throw wrongType('pool', 'a Pool', pool);
  checkHook('options', options);

  return (request, response, next) => {
    let chosen: TaskOptions | undefined;
    try {
      checkResponse(response);
      if (options !== undefined) chosen = checkChosen(options(request));
    } catch (error) {
      return next(asError(error));
    }

    // Not clientSignal: a waiter is also dropped when something else, such as a timeout middleware, has answered it.
    const unwanted = new AbortController();
    let permit: Permit | undefined;
    whenClosed(response, (cutShort) => {
      if (cutShort || permit === undefined) unwanted.abort(cutShort ? clientLeft() : undefined);
      permit?.release();
    });

    pool.acquire({ ...chosen, timeout: Infinity, signal: unwanted.signal }).then(
      (granted) => {
        permit = granted;
        const within = (granted as Lender)[WITHIN];
        if (unwanted.signal.aborted || response.writableEnded) permit.release();
        else if (within === undefined) next();
        else within(next);
      },
      (error: unknown) => {
        if (unwanted.signal.aborted || response.writableEnded) return;
        if (isPoolError(error)) refuse(response, error);
        else next(asError(error));
      },
    );
  };
}

function refuse(response: Response, error: PoolError): void {
  // With the status already sent, ending the response would pass for success.
  if (response.headersSent) return void response.destroy();
  response.statusCode = error.statusCode;
  for (const [name, value] of Object.entries(error.headers)) response.setHeader(name, value);
  response.setHeader('content-type', 'text/plain; charset=utf-8');
  response.end(error.message);
}

function clientLeft(): DOMException {
  return new DOMException('The client left before the response ended', 'AbortError');
}

function isPoolError(error: unknown): error is PoolError {
  return error instanceof Error && error.name === 'PoolError';
}

/** `next` takes a thrown `undefined`, or Express's 'route', as leave to go on without a slot. */
function asError(thrown: unknown): Error {
  if (typeof thrown === 'object' && thrown !== null) return thrown as Error;
  return new Error(`\`options\` threw ${describe(thrown)}`, { cause: thrown });
}

function checkResponse(value: unknown): void {
  const response = value as Partial<Response> | null | undefined;
  if (typeof response?.once === 'function' && response.req !== undefined) return;
  throw wrongType('response', "Node's own response (`reply.raw` in Fastify, `ctx.res` in Koa)", value);
}

function checkChosen(chosen: TaskOptions): TaskOptions {
  // It is refused below, and nobody will await it.
  if (types.isPromise(chosen)) chosen.catch(() => {});
  checkOptions('options(request)', chosen, REQUEST_OPTIONS);
  // A Promise holds no unknown option, so it would pass as an empty object.
  if ('then' in chosen) throw wrongType('options(request)', 'an object, not a Promise', chosen);
  return chosen;
}
