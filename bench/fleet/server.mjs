import { Redis } from 'ioredis';
import { startProxy } from '../../__test__/support/proxy.mjs';
import { startRedis } from '../../__test__/support/redis.mjs';
import { sharedNow } from '../lib/timing.mjs';

async function medianPing(url) {
  const client = new Redis(url);
  const times = [];
  while (times.length < 51) {
    const start = sharedNow();
    await client.ping();
    times.push(sharedNow() - start);
  }
  client.disconnect();
  return times.sort((a, b) => a - b)[25];
}

/** One Redis, with a client of its own in `redis`. `link(ms)` is a way to it that adds `ms` to a round trip. */
export async function startServer() {
  const server = await startRedis();
  const proxy = await startProxy(server.port);
  const redis = new Redis(server.url);
  return {
    redis,
    async link(addedRoundTrip = 0) {
      proxy.delay(addedRoundTrip / 2);
      const { url } = addedRoundTrip > 0 ? proxy : server;
      return { redis, proxy, url, roundTrip: `a round trip of ${(await medianPing(url)).toFixed(1)} ms` };
    },
    async stop() {
      redis.disconnect();
      await Promise.all([proxy.stop(), server.stop()]);
    },
  };
}
