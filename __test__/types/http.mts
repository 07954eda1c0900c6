// Compiled against the committed declarations, and never run.
import http from 'node:http';
import http2 from 'node:http2';
import express from 'express';
import Fastify, { type FastifyRequest, type onRequestHookHandler } from 'fastify';
import type { Pool } from 'spillway';
import { clientSignal, limitFastify, limitRequests, type RequestOptions } from 'spillway/http';
import { typeOf } from './same.mjs';

declare const pool: Pool;
const limit = limitRequests(pool);
const app = express();

// Handlers after the middleware keep Express's own types, route parameters included.
app.get('/users/:id', limitRequests(pool), (req, res) => {
  typeOf(req.params.id).is<string>();
  typeOf(res.status(200).statusCode).is<number>();
  typeOf(clientSignal(res)).is<AbortSignal>();
});
app.get('/users/:id', limit, (req, res) => {
  typeOf(req.params.id).is<string>();
  // @ts-expect-error The route has no such parameter.
  res.json(req.params.name);
});
app.use(limit, (req, res, next) => {
  typeOf(req.ip).is<string | undefined>();
  typeOf(res.locals.user).is<express.Response['locals'][string]>();
  next();
});

// `options` sees Express's request.
app.use(limitRequests(pool, (req) => ({ kind: req.path })));
app.post(
  '/orders',
  limitRequests(pool, (req: express.Request) => ({ priority: req.get('x-paid') ? 1 : 0 })),
  (req, res) => res.json(req.query),
);

// @ts-expect-error The pool's timeout does not apply to a request.
limitRequests(pool, () => ({ timeout: 1 }));

Fastify().addHook('onRequest', (request, reply, done) => limit(request.raw, reply.raw, done));
Fastify({ http2: true }).addHook('onRequest', (request, reply, done) => limit(request.raw, reply.raw, done));
http.createServer((request, response) => limit(request, response, () => response.end()));
http2.createServer((request, response) => limit(request, response, () => clientSignal(response)));

const fastify = Fastify();
const byAddress = (request: FastifyRequest): RequestOptions => ({ key: request.ip });
const hook: onRequestHookHandler = limitFastify(pool);
fastify.addHook('onRequest', hook);
fastify.addHook('onRequest', limitFastify(pool));
fastify.addHook('onRequest', limitFastify(pool, byAddress));
fastify.addHook(
  'onRequest',
  limitFastify(pool, (request) => ({ key: request.ip })),
);
fastify.addHook(
  'onRequest',
  limitFastify(pool, (request: FastifyRequest) => ({ kind: request.protocol })),
);
Fastify({ http2: true }).addHook(
  'onRequest',
  limitFastify(pool, (request) => ({ key: request.ip })),
);

const ahead = limitFastify(pool, (request) => {
  typeOf(request.ip).is<string>();
  return { kind: request.routeOptions.url ?? 'unknown' };
});
fastify.addHook('onRequest', ahead);

// A route keeps its own types.
fastify.get<{ Params: { id: string }; Reply: { 200: { name: string } } }>(
  '/users/:id',
  {
    onRequest: [
      ahead,
      limitFastify(pool, (request: FastifyRequest<{ Params: { id: string } }>) => ({ key: request.params.id })),
    ],
  },
  (request, reply) => void reply.code(200).send({ name: request.params.id }),
);
fastify.get('/', { onRequest: limitFastify(pool) }, (request) => typeOf(request.protocol).is<'http' | 'https'>());

// @ts-expect-error The pool's timeout does not apply to a request.
limitFastify(pool, () => ({ timeout: 1 }));
// @ts-expect-error A request has no such field.
limitFastify(pool, (request) => ({ key: request.address }));
// @ts-expect-error It is not Express middleware.
app.use(limitFastify(pool));
