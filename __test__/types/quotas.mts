// Compiled against the committed declarations, and never run.
import { type Cost, type KeyLimits, mapLimit, Pool, type Quotas } from 'spillway';
import { typeOf } from './same.mjs';

const quotas: Quotas = { tokens: { limit: 1000, interval: 60_000 } };
const cost: Cost = { tokens: 5 };
const paid: KeyLimits = { share: 2, quotas, rate: { limit: 5, interval: 1000 } };
const pool = new Pool({
  concurrency: 2,
  maxQueue: 9,
  quotas,
  perKey: { fair: true, limitsFor: (key) => (key.startsWith('paid') ? paid : undefined) },
  retry: { retries: 1, after: () => '2', cooldown: 'key' },
});

typeOf(pool.quotas).is<Quotas | undefined>();
pool.quotas = undefined;
pool.cooldown('2', { key: 'a' });
await pool.run(({ charge }) => charge(cost), { cost });
await pool.map(['a'], (text) => text, { cost: (text) => ({ tokens: text.length }) });
(await pool.acquire({ cost })).charge(cost);

// @ts-expect-error -- a cost names its quota
await pool.run(() => 1, { cost: 5 });
// @ts-expect-error -- a private pool has no quotas
await mapLimit([1], 1, (n) => n, { cost });
// @ts-expect-error -- the limits are needed at once
new Pool({ concurrency: 1, maxQueue: 1, perKey: { limitsFor: async () => paid } });
