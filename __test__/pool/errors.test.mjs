import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { test } from 'node:test';
import { PoolError } from 'spillway';
import { hold, makePool } from '../support/pools.mjs';

const statuses = {
  QUEUE_FULL: 503,
  EVICTED: 503,
  QUEUE_TIMEOUT: 503,
  CLEARED: 503,
  POOL_CLOSED: 503,
  LEASE_LOST: 503,
  KEY_QUEUE_FULL: 429,
  TASK_TIMEOUT: 504,
  DEADLINE_EXCEEDED: 504,
};
for (const [code, statusCode] of Object.entries(statuses)) {
  test(`${code} is an Error with status ${statusCode}`, () => {
    const error = new PoolError(code);
    assert.ok(error instanceof Error);
    assert.deepEqual([error.name, error.code, error.statusCode], ['PoolError', code, statusCode]);
    assert.deepEqual([error.started, error.retryAfterMs, error.headers], [false, undefined, {}]);
    assert.notEqual(error.message, '');
  });
}

test('a PoolError from another copy of spillway is one too, and a subclass stays narrower', () => {
  const require = createRequire(import.meta.url);
  delete require.cache[require.resolve('spillway')];
  const copy = require('spillway');
  assert.notEqual(copy.PoolError, PoolError);
  class Narrower extends PoolError {}
  const errors = [new copy.PoolError('EVICTED'), new PoolError('EVICTED'), new Narrower('EVICTED')];
  const others = [Object.assign(new Error(), { name: 'PoolError' }), null, undefined, 'PoolError'];
  const among = (kind) => [...errors, ...others].filter((value) => value instanceof kind);
  assert.deepEqual([among(PoolError), among(copy.PoolError), among(Narrower)], [errors, errors, [errors[2]]]);
});

test('a PoolError keeps its details, and names its pool', () => {
  const error = new PoolError('EVICTED', { pool: 'uploads', started: true, retryAfterMs: 40 });
  assert.deepEqual([error.pool, error.started, error.retryAfterMs], ['uploads', true, 40]);
  assert.match(error.message, /uploads/);
});

test('retry-after is in whole seconds, rounded up, from 1', () => {
  const headers = [0, 1, 1000, 1001, 59_500].map(
    (retryAfterMs) => new PoolError('QUEUE_FULL', { retryAfterMs }).headers,
  );
  assert.deepEqual(
    headers,
    ['1', '1', '1', '2', '60'].map((seconds) => ({ 'retry-after': seconds })),
  );
});

test('a refusal names its pool', async () => {
  const pool = makePool({ name: 'uploads', maxQueue: 0 });
  hold(pool);
  await assert.rejects(pool.run(assert.fail), {
    code: 'QUEUE_FULL',
    pool: 'uploads',
    started: false,
    message: /uploads/,
  });
});

test('every refusal is its own error, which a framework may write to', async () => {
  const pool = makePool({ maxQueue: 0 });
  hold(pool);
  const [first, second] = (await Promise.allSettled([pool.run(() => {}), pool.run(() => {})])).map(
    (result) => result.reason,
  );
  Object.assign(first, { statusCode: 500, status: 500, expose: true, message: 'changed' });
  first.headers['x-seen'] = 'yes';
  assert.deepEqual([first.statusCode, first.headers['x-seen']], [500, 'yes']);
  assert.deepEqual([second.statusCode, second.headers['x-seen']], [503, undefined]);
});

test('a refusal leaves Error.stackTraceLimit as it was', () => {
  const { stackTraceLimit } = Error;
  const pool = makePool({ maxQueue: 0 });
  hold(pool);
  assert.equal(pool.offer(() => {}).accepted, false);
  assert.equal(Error.stackTraceLimit, stackTraceLimit);
  assert.ok(stackTraceLimit > 0);
});
