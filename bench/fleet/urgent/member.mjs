import { serve, settings } from '../serve.mjs';
import { contenders } from '../slots/contenders.mjs';
import { work } from '../spans.mjs';
import { CALLERS, SLOTS, TASK_MS } from './load.mjs';

const run = await contenders[settings.name].join(settings.url, SLOTS);
const priority = settings.index === 0 ? 1 : 0;
const spans = [];

async function call() {
  for (;;) await run(() => work(spans, TASK_MS), priority);
}

await serve(new Array(CALLERS).fill(call), () => spans);
