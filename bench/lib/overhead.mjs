// What a limiter adds to a task under light traffic. That is a few microseconds on a far larger, drifting base, so short
// blocks of bare and limited calls alternate in one process, and only neighbours are compared.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { countingTasks, inOpenLoop, sumOf } from './passes.mjs';

/** Enough calls for the optimising compiler. At the real pace they would take half a minute. */
const WARM_UP_SIZE = 20_000;
const WARM_UP_PAIRS = 2;

const bare = (task) => task();

function median(numbers) {
  const sorted = numbers.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Nanoseconds per task for which the event loop was not asleep, which includes the limiter's timers and immediates. */
async function busyTime(pass, size) {
  const before = performance.eventLoopUtilization();
  await pass(size);
  // Work that the limiter has put off belongs to this block, not to the next.
  await sleep(1);
  await nextTurn();
  return (performance.eventLoopUtilization(before).active * 1e6) / size;
}

/** The median over pairs of blocks of `size` tasks. It can hide a rare cost, so the mean is given too. */
export async function overheadPerTask(run, { size, duration, gap, taskTime }) {
  const hurried = { schedule: setImmediate, makeTask: countingTasks.ownTurn };
  const paced = { schedule: (arrive) => setTimeout(arrive, gap), makeTask: () => countingTasks.waiting(taskTime) };
  for (let done = 0; done < WARM_UP_SIZE; done += size) {
    for (const call of [bare, run]) await inOpenLoop(call, hurried)(size);
  }

  async function measurePair(index) {
    const times = new Map();
    // The order alternates, so that a steady drift cancels out.
    for (const call of index % 2 === 0 ? [bare, run] : [run, bare]) {
      times.set(call, await busyTime(inOpenLoop(call, paced), size));
    }
    return times.get(run) - times.get(bare);
  }

  for (let index = 0; index < WARM_UP_PAIRS; index++) await measurePair(index);
  const differences = [];
  const end = performance.now() + duration;
  while (performance.now() < end) differences.push(await measurePair(differences.length));
  return { value: median(differences), parts: { mean: sumOf(differences) / differences.length } };
}
