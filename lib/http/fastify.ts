// Answers through Fastify's reply, which keeps headers to itself until it sends. Fastify's types are described by
// shape, because importing them would break the build of a user who does not have it.
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import type { Http2ServerRequest, Http2ServerResponse } from 'node:http2';
import { wrongType } from '../options/check.js';
import { REFUSAL_TYPE, type Responder } from './admission.js';
import { isResponse } from './closing.js';

/** The common fields of Fastify's request. Annotate it as `FastifyRequest` for the rest. */
export interface FastifyRequestShape {
  readonly raw: IncomingMessage | Http2ServerRequest;
  readonly id: string;
  readonly ip: string;
  readonly hostname: string;
  readonly method: string;
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
  readonly routeOptions: { readonly url: string | undefined };
}

export interface FastifyReplyShape {
  readonly raw: ServerResponse | Http2ServerResponse;
  statusCode: number;
  headers(values: Record<string, string>): unknown;
  /** `never`, since a route's types may allow any payload or none. */
  send(...payload: never): unknown;
}

export type FastifyHook<Req> = (request: Req, reply: FastifyReplyShape, done: (error?: Error) => void) => void;

export const fastifyResponder: Responder<FastifyReplyShape> = {
  responseOf(reply) {
    const response = (reply as Partial<FastifyReplyShape> | null | undefined)?.raw;
    if (isResponse(response)) return response;
    throw wrongType('reply', "Fastify's reply (for Node's own response, use `limitRequests`)", reply);
  },
  refuse(reply, error) {
    reply.statusCode = error.statusCode;
    reply.headers({ ...error.headers, 'content-type': REFUSAL_TYPE });
    // Not the error itself, which Fastify would log.
    (reply as { send(text: string): unknown }).send(error.message);
  },
};
