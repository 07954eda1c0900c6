import { promptCosts } from '../../quotas/load.mjs';
import { serve, settings } from '../serve.mjs';
import { work } from '../spans.mjs';
import { contenders } from './contenders.mjs';
import { CALLERS, PROCESSES, QUOTA, TASK_MS } from './load.mjs';

const { name, url, index, overestimate, corrects } = settings;
const run = await contenders[name](url, { quota: QUOTA, concurrency: PROCESSES * CALLERS });
const costs = promptCosts().filter((_, position) => position % PROCESSES === index);
const spans = [];
let submitted = 0;

async function task(tokens) {
  await work(spans, TASK_MS, { tokens });
  return corrects ? tokens : undefined;
}

async function call() {
  for (;;) {
    const tokens = costs[submitted++ % costs.length];
    await run(() => task(tokens), tokens * overestimate);
  }
}

await serve(new Array(CALLERS).fill(call), () => spans);
