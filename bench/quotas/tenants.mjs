// Quiet tenants and a flood share one rate, in process. Calls arrive whether or not earlier ones were answered.
import { setTimeout as sleep } from 'node:timers/promises';
import { PoolError } from 'spillway';
import { ANSWER_MS, ARRIVALS_MS, IN_TIME_MS, RATE, tenantArrivals } from './load.mjs';
import { tenantContenders } from './tenant-contenders.mjs';

export async function besideFlood(name) {
  const arrivals = tenantArrivals();
  const run = tenantContenders[name]();
  const start = performance.now();
  const now = () => performance.now() - start;

  let started = 0;
  function call() {
    if (now() < ARRIVALS_MS) started++;
    return sleep(ANSWER_MS);
  }

  const quiet = [];
  for (const { time, tenant, isQuiet } of arrivals) {
    const early = time - now();
    if (early > 0) await sleep(early);
    // From when it was due, so that a limiter that holds up the event loop pays for it. Unanswered is never in time.
    const record = { latency: Infinity };
    if (isQuiet) quiet.push(record);
    run(call, tenant).then(
      () => (record.latency = now() - time),
      (error) => {
        if (!(error instanceof PoolError)) throw error;
      },
    );
  }
  await sleep(IN_TIME_MS);

  const inTime = quiet.map(({ latency }) => latency).filter((latency) => latency <= IN_TIME_MS);
  return {
    inTime: inTime.length / quiet.length,
    median: inTime.sort((a, b) => a - b)[inTime.length >> 1],
    used: started / ((RATE.limit * ARRIVALS_MS) / RATE.interval),
  };
}
