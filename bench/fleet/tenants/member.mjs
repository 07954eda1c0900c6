import { serve, settings } from '../serve.mjs';
import { work } from '../spans.mjs';
import { contenders } from './contenders.mjs';
import { loads, PROCESSES } from './load.mjs';

const load = loads[settings.load];
const run = await contenders[settings.name](settings.url, PROCESSES * load.callers);
const spans = [];

const callers = Array.from({ length: load.callers }, (_, own) => async () => {
  const draw = load.caller(settings.index * load.callers + own);
  for (;;) {
    const { tenant, ms } = draw();
    await run(tenant, () => work(spans, ms, { tenant }));
  }
});

await serve(callers, () => spans);
