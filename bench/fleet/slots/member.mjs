import { serve, settings } from '../serve.mjs';
import { work } from '../spans.mjs';
import { contenders } from './contenders.mjs';
import { CALLERS, SLOTS, TASK_MS } from './load.mjs';

const run = await contenders[settings.name].join(settings.url, SLOTS);
const spans = [];
const task = () => work(spans, TASK_MS);

async function call() {
  for (;;) await run(task);
}

await serve(new Array(CALLERS).fill(call), () => spans);
