// Whether memory stays flat. The first quarter of a soak is its warm-up, and the last is held against the second.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { fail } from './verdict.mjs';

const MEGABYTE = 2 ** 20;
/** In megabytes. Over the five million tasks between the two quarters, these are 0.4 and 2.5 bytes a task. */
const ALLOWED_GROWTH = { heap: 2, native: 12 };

export async function sampleMemory() {
  // Dropped pools are freed by finalizers, which run on a later turn than the collection.
  globalThis.gc();
  await nextTurn();
  await nextTurn();
  // After a plain collection, V8 keeps tens of megabytes of free pages outside `heapTotal`, which would count as native.
  globalThis.gc({ type: 'major', execution: 'sync', flavor: 'last-resort' });
  await nextTurn();
  const { heapUsed, heapTotal, rss } = process.memoryUsage();
  return { heap: heapUsed / MEGABYTE, native: (rss - heapTotal) / MEGABYTE };
}

function medianOfQuarter(samples, quarter, name) {
  const part = samples.slice((samples.length * quarter) / 4, (samples.length * (quarter + 1)) / 4);
  return part.map((sample) => sample[name]).sort((a, b) => a - b)[part.length >> 1];
}

export function checkMemory(samples) {
  for (const [name, allowed] of Object.entries(ALLOWED_GROWTH)) {
    const [early, late] = [1, 3].map((quarter) => medianOfQuarter(samples, quarter, name));
    console.log(`${name}: ${early.toFixed(1)} MB in the second quarter, ${late.toFixed(1)} MB in the last`);
    if (late - early > allowed) fail(`${name} memory grew by more than ${allowed} MB`);
  }
}
