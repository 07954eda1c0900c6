// Sends every prompt at once through a limiter. The figures come from the server's log.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { sumOf } from '../lib/passes.mjs';
import { startApi } from './api.mjs';
import { ANSWER_MS, OVERESTIMATE, promptCosts, QUOTA, WINDOWS } from './load.mjs';
import { promptContenders } from './prompt-contenders.mjs';

async function send(name, margin, overestimate) {
  const costs = promptCosts();
  const total = sumOf(costs);
  const window = QUOTA.interval - margin;
  const { call, log } = await startApi({ limit: QUOTA.limit, window });
  const run = promptContenders[name]({ quota: QUOTA, window, meanEstimate: (overestimate * total) / costs.length });
  const start = performance.now();
  const done = Promise.all(costs.map((cost) => run(() => call(cost), cost * overestimate)));
  return { total, window, log, start, done };
}

const tokensOf = (calls) => sumOf(calls.map(({ tokens }) => tokens));

export async function exactEstimates(name, margin) {
  const { total, window, log, start, done } = await send(name, margin, 1);
  await done;
  const elapsed = performance.now() - start;
  assert.equal(tokensOf(log.accepted), total, 'prompts were lost or repeated');
  // No client can do better: a full quota at the start of each of the server's windows, and then one answer.
  const ideal = (Math.ceil(total / QUOTA.limit) - 1) * window + ANSWER_MS;
  return { refused: log.refused, elapsed, overIdeal: elapsed / ideal };
}

export async function highEstimates(name, margin) {
  const { total, window, log, start } = await send(name, margin, OVERESTIMATE);
  assert.ok(total > WINDOWS * QUOTA.limit, 'there are too few prompts to use the quota');
  await sleep(WINDOWS * window);
  const watched = log.accepted.filter(({ at }) => at < start + WINDOWS * window);
  return { refused: log.refused, used: tokensOf(watched) / (WINDOWS * QUOTA.limit) };
}
