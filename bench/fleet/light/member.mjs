import { setTimeout as sleep } from 'node:timers/promises';
import { serve, settings } from '../serve.mjs';
import { contenders as ofSlots } from '../slots/contenders.mjs';
import { work } from '../spans.mjs';
import { contenders as ofTokens } from '../tokens/contenders.mjs';
import { ESTIMATE, GAP_MS, QUOTA, SLOTS, TASK_MS, TOKENS } from './load.mjs';

const { name, url, hasQuota } = settings;
const spans = [];
const task = () => work(spans, TASK_MS).then(() => TOKENS);

async function join() {
  if (!hasQuota) return ofSlots[name].join(url, SLOTS);
  const run = await ofTokens[name](url, { quota: QUOTA, concurrency: SLOTS, waits: false });
  return (task) => run(task, ESTIMATE);
}
const run = await join();

async function call() {
  for (;;) {
    await run(task);
    await sleep(GAP_MS);
  }
}

await serve([call], () => spans);
