// Limits wider than one pool, each with the script's own view of it.
import { processLimit, redisLimit } from 'spillway';
import { hit } from './coverage.mjs';
import { Occupancy, RateLog } from './meters.mjs';

function watched(kind, handle, { concurrency, rate }) {
  const rateLog = rate && new RateLog('sharedRate', rate);
  return { kind, handle, concurrency, occupancy: new Occupancy('shared'), rateLog, isClosed: false };
}

/** A process never forgets a name, so callers reuse theirs. */
export async function openProcessLimit(name, options) {
  hit('shared', 'processLimit');
  if (options.rate) hit('shared', 'rate');
  const handle = processLimit(name, options);
  // A declaration that repeats the last one does not undo an update.
  await handle.update({ concurrency: options.concurrency });
  return watched('processLimit', handle, options);
}

/** Two members of one limit. Their leases differ, so they share no connection and compete as two processes would. */
export function openRedisLimit(name, url, options) {
  hit('shared', 'redisLimit');
  const [first, second] = [60_000, 61_000].map((lease) =>
    redisLimit(name, { ...options, url, lease, fallbackConcurrency: 0 }),
  );
  const limit = watched('redisLimit', first, options);
  return [limit, { ...limit, handle: second }];
}

/** For a limit whose pools are idle. */
export async function isReturned({ handle, isClosed }) {
  if (isClosed) return true;
  const { running, queued } = await handle.stats();
  return running + queued === 0;
}
