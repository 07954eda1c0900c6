// Light traffic: the limit is never reached, and the event loop sleeps between calls.
import { checkLimiter, checkRate, checkTimeout } from '../lib/checks.mjs';
import { overheadPerTask } from '../lib/overhead.mjs';

export async function sparse({ adapter, contender }, row) {
  const run = adapter(row.limit);
  const figure = await overheadPerTask(run, row);
  await checkLimiter(contender, run, row.limit);
  return figure;
}

export async function sparseTimeouts({ adapter, contender }, row) {
  const figure = await sparse({ adapter: (limit) => adapter(limit, row.timeout).run, contender }, row);
  await checkTimeout(adapter(row.limit, 1));
  return figure;
}

export async function sparseRated({ adapter, contender }, row) {
  const figure = await sparse({ adapter: (limit) => adapter(limit, row.rate), contender }, row);
  await checkRate((rate) => adapter(row.limit, rate));
  return figure;
}
