import Fastify from 'fastify';
import { PoolError } from 'spillway';
import { clientSignal } from 'spillway/http';
import { createBank } from './bank.mjs';
import { isOutage } from './database.mjs';

const DATA_EXCEPTION = /^22/;
const text = { type: 'string', minLength: 1, maxLength: 100 };
const ORDER = {
  type: 'object',
  required: ['id', 'payer', 'payee', 'amount'],
  properties: { id: text, payer: text, payee: text, amount: { type: 'integer', minimum: 1, maximum: 1_000_000 } },
};

/** GET /accounts/NAME, GET /accounts/NAME/statement, POST /transfers and GET /stats. */
export function createApp(database, log) {
  const bank = createBank(database);
  const app = Fastify();

  app.setErrorHandler((error, _request, reply) => {
    if (error === clientSignal(reply.raw).reason) return void reply.send();
    if (error instanceof PoolError) {
      return reply.code(error.statusCode).headers(error.headers).send({ error: error.code });
    }
    if (error.statusCode) throw error;
    if (error.constraint) return reply.code(409).send({ error: error.constraint });
    if (DATA_EXCEPTION.test(error.code)) return reply.code(400).send({ error: 'BAD_VALUE' });
    log({ event: 'failed', message: error.message });
    reply.code(isOutage(error) ? 503 : 500).send({ error: 'DATABASE_FAILED' });
  });

  const answerWith = (serve) => async (request, reply) =>
    (await serve(request, clientSignal(reply.raw))) ?? reply.code(404).send({ error: 'NO_SUCH_ACCOUNT' });
  const account = ({ params }, signal) => bank.getAccount(params.name, signal);
  const statement = ({ params }, signal) => bank.getStatement(params.name, signal);
  const transfer = ({ body }, signal) => bank.transfer(body, signal);

  return app
    .get('/accounts/:name', answerWith(account))
    .get('/accounts/:name/statement', answerWith(statement))
    .post('/transfers', { schema: { body: ORDER } }, answerWith(transfer))
    .get('/stats', async () => database.pool.stats());
}
