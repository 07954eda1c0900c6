// What limits cost while nothing uses them, and how long they delay the end of a process.
import { setTimeout as sleep } from 'node:timers/promises';
import { OURS } from '../../lib/contenders.mjs';
import { sharedNow } from '../../lib/timing.mjs';
import { watchRedis } from '../counters.mjs';
import { fixed } from '../format.mjs';
import { withFleet } from '../processes.mjs';
import { contenders } from './contenders.mjs';

const LIMITS = 1000;
const WARM_UP = 2000;
const EXIT_PATIENCE = 15_000;

async function timeToExit(fleet) {
  const [leftAt] = await fleet.reports();
  const giveUp = sleep(EXIT_PATIENCE, Infinity, { ref: false });
  return (await Promise.race([fleet.exits().then(sharedNow), giveUp])) - leftAt;
}

export const idle = {
  rows: Object.keys(contenders).map((name) => ({ name })),
  addedRoundTrip: 10,
  // Two of Bottleneck's heartbeats. A run of under 5 s may see none.
  duration: 10_000,
  columns: {
    Connections: fixed('connections'),
    'Script calls/s': fixed('callsPerSecond', 1),
    'Redis core, %': ({ core }) => (core * 100).toFixed(2),
    'Exit, ms': ({ exitMs }) => (exitMs === Infinity ? `over ${EXIT_PATIENCE}` : exitMs.toFixed(0)),
  },
  describe: ({ roundTrip }) => `1 process, ${roundTrip}. ${LIMITS} limits, each idle after one task.`,
  measure({ name }, { redis, proxy, url, duration }) {
    const earlier = proxy.connections;
    const settings = { name, url, limits: LIMITS };
    return withFleet({ file: new URL('member.mjs', import.meta.url), processes: 1, settings }, async (fleet) => {
      const { from, to, sent, cpuMicros } = await watchRedis(redis, { warmUp: WARM_UP, duration });
      return {
        connections: proxy.connections - earlier,
        callsPerSecond: (sent * 1000) / (to - from),
        core: cpuMicros / 1000 / (to - from),
        exitMs: await timeToExit(fleet),
      };
    });
  },
  goals: ({ [OURS]: ours }) => [
    ['under 1% of a Redis core', ours.core < 0.01],
    ['exit within a second', ours.exitMs <= 1000],
  ],
};
