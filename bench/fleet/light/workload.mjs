// Tasks that never wait, and come too far apart to share a call: what one task costs Redis.
import { OURS } from '../../lib/contenders.mjs';
import { perTask, watchRedis } from '../counters.mjs';
import { cpuGoals, fixed, loadColumns } from '../format.mjs';
import { runFleet } from '../processes.mjs';
import { contenders } from '../slots/contenders.mjs';
import { countStarts } from '../spans.mjs';
import { ESTIMATE, GAP_MS, QUOTA, TASK_MS, TOKENS } from './load.mjs';

const WARM_UP = 700;
const lengthOf = ({ from, to }) => to - from;

const workload = ({ peer, most, hasQuota, limits }) => ({
  rows: [OURS, peer].map((name) => ({ name })),
  duration: 10_000,
  leastDuration: 10 * GAP_MS,
  columns: { 'Tasks/s': fixed('throughput'), ...loadColumns, 'Idle Redis, µs': fixed('idleMicros') },
  describe: ({ roundTrip }) =>
    `1 process, ${roundTrip}. ${limits} One ${TASK_MS} ms task at a time, ${GAP_MS} ms apart. ` +
    'What an idle Redis uses in the same time is taken off.',
  async measure({ name }, { redis, url, duration }) {
    // At this pace Redis's own timers cost about as much as the tasks, and would bring every ratio closer to 1.
    const idle = await watchRedis(redis, { warmUp: 0, duration: duration / 2 });
    const fleet = { file: new URL('member.mjs', import.meta.url), processes: 1, settings: { name, url, hasQuota } };
    const sends = contenders[name]?.sends;
    const { reports, window } = await runFleet(fleet, () => watchRedis(redis, { sends, warmUp: WARM_UP, duration }));
    const [spans] = reports;
    const tasks = countStarts(spans, window);
    const costs = perTask(window, tasks);
    const idleMicros = (idle.cpuMicros * lengthOf(window)) / lengthOf(idle) / tasks;
    return { ...costs, cpuMicros: costs.cpuMicros - idleMicros, idleMicros };
  },
  goals: (results) => cpuGoals(most, results[OURS], peer, results[peer]),
  // A task that Redis never heard of would be cheap for the wrong reason. One may straddle the start of the measurement.
  isSound: ({ roundTrips }) => roundTrips >= 0.5,
});

export const light = {
  light: workload({ peer: 'redis-semaphore', most: 1.5, hasQuota: false, limits: 'Slots only.' }),
  'light-quota': workload({
    peer: 'rate-limiter-flexible',
    most: 2,
    hasQuota: true,
    limits: `${QUOTA.limit} tokens a minute, and each estimate of ${ESTIMATE} is corrected to ${TOKENS}.`,
  }),
};
