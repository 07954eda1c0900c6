// Answers through Node's own response.
import { wrongType } from '../options/check.js';
import { REFUSAL_TYPE, type Responder } from './admission.js';
import { isResponse, type Response } from './closing.js';

export function checkResponse(value: unknown): Response {
  if (isResponse(value)) return value;
  throw wrongType('response', "Node's own response (`reply.raw` in Fastify, `ctx.res` in Koa)", value);
}

export const nodeResponder: Responder<Response> = {
  responseOf: checkResponse,
  refuse(response, error) {
    response.statusCode = error.statusCode;
    for (const [name, value] of Object.entries(error.headers)) response.setHeader(name, value);
    response.setHeader('content-type', REFUSAL_TYPE);
    response.end(error.message);
  },
};
