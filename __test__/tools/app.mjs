// A small program, for package managers and other runtimes. It has to exit by itself.
import assert from 'node:assert/strict';
import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { mapLimit, Pool, PoolError, processLimit } from 'spillway';
import { limitRequests } from 'spillway/http';
import pLimit from 'spillway/p-limit';

async function main() {
  const items = Array.from({ length: 100_000 }, (_, index) => index);
  assert.deepEqual(await mapLimit(items, 4, async (item) => item), items);

  const limit = pLimit(1);
  const storage = new AsyncLocalStorage();
  const stores = ['a', 'b'].map((id) => storage.run(id, () => limit(() => storage.getStore())));
  assert.deepEqual(await Promise.all(stores), ['a', 'b']);
  assert.ok(limit.pool instanceof Pool);

  const pool = new Pool({ concurrency: 1, maxQueue: 0, timeout: 5, retry: { retries: 1, delay: 1 } });
  const slow = pool.run(({ signal }) => sleep(600_000, undefined, { signal }));
  assert.ok(pool.offer(() => {}).error instanceof PoolError);
  await assert.rejects(slow, { code: 'TASK_TIMEOUT' });
  assert.equal(pool.stats().totals.retries, 1);
  assert.equal(limitRequests(pool).length, 3);

  const shared = processLimit('app', { concurrency: 1 });
  const sharing = [1, 2].map(() => new Pool({ concurrency: 1, maxQueue: 0, shared }));
  const held = await Promise.all(sharing.map((one) => one.run(async () => (await shared.stats()).running)));
  assert.deepEqual(held, [1, 1]);

  await checkGuards();
  console.log('works');
}

async function checkGuards() {
  const pool = new Pool({ concurrency: 1, maxQueue: 0, reentrant: true, maxEventLoopBusy: 200 });
  const nested = pool.run(() => sleep(1).then(() => pool.run(() => 'inner')));
  assert.equal(await nested, 'inner');
  await pool.run(() => {
    for (const end = Date.now() + 250; Date.now() < end;);
  });
  assert.equal(pool.offer(() => {}).error?.code, 'OVERLOADED');
  await pool.ready();
  assert.equal(await pool.run(() => 'forgiven'), 'forgiven');
}

void main();
