import { seededRandom } from '../../../__test__/support/random.mjs';
import { serve, settings } from '../serve.mjs';
import { work } from '../spans.mjs';
import { contenders } from '../tokens/contenders.mjs';
import { CALLERS, PROCESSES, QUOTA, TASK_MS } from './load.mjs';

const { name, url, index, costs } = settings;
const run = await contenders[name](url, { quota: QUOTA, concurrency: PROCESSES * CALLERS, perKey: { fair: true } });
const tenant = index === 0 ? 'small' : 'large';
const [least, most] = costs[tenant];
const { below } = seededRandom(`fair-${index}`);
const spans = [];

async function call() {
  for (;;) {
    const tokens = least + below(most - least + 1);
    await run(() => work(spans, TASK_MS, { tokens }), tokens, tenant);
  }
}

await serve(new Array(CALLERS).fill(call), () => spans);
