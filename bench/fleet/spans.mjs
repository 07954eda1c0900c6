// A span is the `start` and `end` of one task, as the task itself saw them on a clock that all processes share.
import { setTimeout as sleep } from 'node:timers/promises';
import { sumOf } from '../lib/passes.mjs';
import { sharedNow } from '../lib/timing.mjs';

/** A task's body: it waits for `ms`, and adds its span to `spans`. */
export async function work(spans, ms, { signal, ...labels } = {}) {
  const span = { start: sharedNow(), end: Infinity, ...labels };
  spans.push(span);
  try {
    await sleep(ms, undefined, { signal });
  } finally {
    span.end = sharedNow();
  }
}

export const timeWithin = ({ start, end }, { from, to }) => Math.max(0, Math.min(end, to) - Math.max(start, from));

export const countStarts = (spans, { from, to }) => spans.filter(({ start }) => start >= from && start < to).length;

export const meanRunning = (spans, window) =>
  sumOf(spans.map((span) => timeWithin(span, window))) / (window.to - window.from);

/** The total `weight` (default 1) that ran from each moment at which it changed. */
function levels(spans) {
  const edges = spans.flatMap(({ start, end, weight = 1 }) => [
    [start, weight],
    [end, -weight],
  ]);
  let level = 0;
  return edges.sort((a, b) => a[0] - b[0] || a[1] - b[1]).map(([at, step]) => ({ at, level: (level += step) }));
}

/** Processes report at different moments after `until`, so a later end may be missing. */
export const peakOverlap = (spans, until = Infinity) =>
  levels(spans).reduce((peak, { at, level }) => (at <= until ? Math.max(peak, level) : peak), 0);

export const timeAbove = (spans, limit) =>
  sumOf(levels(spans).map(({ at, level }, index, all) => (level > limit ? all[index + 1].at - at : 0)));

/**
 * A task's real cost, in `tokens`, weighs on the sliding window for one interval from its start. `used` is the mean of
 * that weight: starts come in bursts, so a plain total would depend on where the measurement happens to end.
 */
export function quotaUse(tasks, { limit, interval }, window) {
  const spans = tasks.map(({ start, tokens }) => ({ start, end: start + interval, weight: tokens }));
  const mean = sumOf(spans.map((span) => span.weight * timeWithin(span, window))) / (window.to - window.from);
  return { used: mean / limit, peak: peakOverlap(spans) / limit };
}
