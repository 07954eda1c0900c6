// A small bank on Fastify and PostgreSQL. Logs JSON lines, and drains on SIGTERM or Ctrl-C.
// Usage: node examples/postgres-service/main.mjs --postgres URL [--port N] [--total-timeout MS]
// Make its tables first with: psql URL --file examples/postgres-service/schema.sql
import { parseArgs } from 'node:util';
import { createApp } from './app.mjs';
import { openDatabase } from './database.mjs';

const { values } = parseArgs({
  options: {
    postgres: { type: 'string' },
    port: { type: 'string', default: '0' },
    'total-timeout': { type: 'string', default: '2000' },
  },
});
if (values.postgres === undefined) throw new TypeError('Expected --postgres to be a postgres:// URL, got nothing');

const log = (entry) => console.log(JSON.stringify(entry));
const database = openDatabase({ url: values.postgres, totalTimeout: Number(values['total-timeout']) });
database.pool.on('breaker', ({ state }) => log({ event: 'breaker', state }));
const app = createApp(database, log);

// The server stays up meanwhile, to answer 503. No grace is needed, since every accepted task has a deadline.
async function drain() {
  if (database.pool.closed) return;
  log({ event: 'draining' });
  await database.close();
  await app.close();
  log({ event: 'drained' });
}
process.on('SIGTERM', drain).on('SIGINT', drain);

log({ event: 'listening', url: await app.listen({ host: '127.0.0.1', port: Number(values.port) }) });
