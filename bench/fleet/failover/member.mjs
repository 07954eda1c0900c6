import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Pool, redisLimit } from 'spillway';
import { sharedNow } from '../../lib/timing.mjs';
import { serve, settings } from '../serve.mjs';
import { work } from '../spans.mjs';
import { CALLERS, LEASE, NAME, SLOTS, TASK_MS } from './load.mjs';

const { url, sentinel, fallbackConcurrency } = settings;
const shared = redisLimit(NAME, { url, sentinel, fallbackConcurrency, concurrency: SLOTS, lease: LEASE });
const pool = new Pool({ concurrency: SLOTS, maxQueue: Infinity, shared });
await shared.stats();

const outages = [];
shared.on('unavailable', () => outages.push({ start: sharedNow(), end: Infinity }));
shared.on('available', () => outages.forEach((outage) => (outage.end = Math.min(outage.end, sharedNow()))));

const spans = [];
const counts = { submitted: 0, fulfilled: 0, leaseLost: 0, failed: 0 };
const stopping = new AbortController();

const shortTask = ({ signal }) => work(spans, TASK_MS, { signal });

/** It is still running when the new primary takes over, which must then count it. */
async function longTask({ signal }) {
  const span = { start: sharedNow(), end: Infinity };
  spans.push(span);
  const endings = [signal, stopping.signal];
  if (!stopping.signal.aborted) await Promise.race(endings.map((ending) => once(ending, 'abort')));
  span.end = sharedNow();
}

async function call(task) {
  while (!stopping.signal.aborted) {
    counts.submitted++;
    try {
      await pool.run(task);
      counts.fulfilled++;
    } catch (error) {
      counts[error.code === 'LEASE_LOST' ? 'leaseLost' : 'failed']++;
    }
  }
}

let callers;
const start = () => (callers = Promise.all([longTask, ...new Array(CALLERS).fill(shortTask)].map(call)));

await serve([start], async () => {
  stopping.abort();
  // A task that has not settled by then counts as lost.
  await Promise.race([callers, sleep(2 * LEASE)]);
  return { spans, outages, counts };
});
