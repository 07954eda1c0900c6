// Each gives the `fetch` for the SDK, and `run(call, { tokens, priority })` to put around each use of it.
// With the `redisUrl` of a fleet, the limits are those of all its processes together.
import Bottleneck from 'bottleneck';
import { Pool, redisLimit } from 'spillway';
import { limitFetch } from 'spillway/fetch';
import { ACCOUNT, SLOTS } from './load.mjs';

const directly = (call) => call();

async function spillway(remaining, redisUrl) {
  const limits = { concurrency: SLOTS, quotas: { tokens: ACCOUNT } };
  const shared = redisUrl && redisLimit('account', { ...limits, url: redisUrl, fallbackConcurrency: 0 });
  const pool = new Pool({ maxQueue: Infinity, ...(shared ? { concurrency: SLOTS, shared } : limits) });
  await shared?.stats();
  function options({ body }) {
    const { max_completion_tokens: tokens, stream } = JSON.parse(body);
    return { cost: { tokens }, priority: stream ? 1 : 0 };
  }
  return { fetch: limitFetch(pool, { options, remaining }), run: directly };
}

export const accountContenders = {
  spillway: (redisUrl) => spillway({ tokens: 'x-ratelimit-remaining-tokens' }, redisUrl),
  'spillway, no remaining': (redisUrl) => spillway({}, redisUrl),
  'the SDK alone': () => ({ fetch, run: directly }),

  // Its manual's form of a token bucket. A weight also counts against `maxConcurrent`, so the slots have their own limiter.
  async bottleneck(redisUrl) {
    // It refills on a timer of 250 ms, which would be seconds of a real minute.
    const step = (250 * ACCOUNT.interval) / 60_000;
    const stored = (id) => redisUrl && { id, datastore: 'ioredis', clientOptions: redisUrl };
    const slots = new Bottleneck({ maxConcurrent: SLOTS, ...stored('slots') });
    const bucket = new Bottleneck({
      reservoir: Math.floor(ACCOUNT.burst),
      reservoirIncreaseMaximum: Math.floor(ACCOUNT.burst),
      reservoirIncreaseAmount: Math.floor((ACCOUNT.limit * Math.ceil(step)) / ACCOUNT.interval),
      reservoirIncreaseInterval: Math.ceil(step),
      // In a fleet each heartbeat is a call to Redis.
      heartbeatInterval: redisUrl ? Math.ceil(step) : 1,
      ...stored('bucket'),
    });
    await Promise.all([slots.ready(), bucket.ready()]);
    const run = (call, { tokens, priority }) =>
      bucket.schedule({ weight: tokens, priority: 5 - priority }, () =>
        slots.schedule({ priority: 5 - priority }, call),
      );
    return { fetch, run };
  },
};
