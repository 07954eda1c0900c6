// Runs tasks, and says what happened. Every build in this folder bundles it.
import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { backend, mapLimit, Pool, PoolError, processLimit } from 'spillway';
import pLimit from 'spillway/p-limit';

async function runTasks() {
  let running = 0;
  let peak = 0;
  const doubled = await mapLimit([1, 2, 3, 4, 5], 2, async (item) => {
    peak = Math.max(peak, ++running);
    await sleep(1);
    running--;
    return item * 2;
  });

  const limit = pLimit(1);
  const storage = new AsyncLocalStorage();
  const stores = await Promise.all(['a', 'b'].map((id) => storage.run(id, () => limit(() => storage.getStore()))));

  const pool = new Pool({ concurrency: 1, maxQueue: 0, timeout: 5 });
  const slow = pool.run(({ signal }) => sleep(600_000, undefined, { signal }));
  const errors = [pool.offer(() => {}).error, await slow.catch((error) => error)];
  const codes = errors.map((error) => error instanceof PoolError && error.code);
  return { doubled, peak, stores, codes, hasOneCore: limit.pool instanceof Pool };
}

async function share() {
  let shared;
  try {
    shared = processLimit('report', { concurrency: 1 });
  } catch (error) {
    return { error: error.message };
  }
  const pools = [1, 2].map(() => new Pool({ concurrency: 1, maxQueue: 0, shared }));
  return { held: await Promise.all(pools.map((pool) => pool.run(async () => (await shared.stats()).running))) };
}

export async function report() {
  return { backend, tasks: await runTasks(), shared: await share() };
}
