import { meanRunning } from '../spans.mjs';
import { PROCESSES, SLOTS_EACH, tenantNames } from './load.mjs';

/**
 * How many tasks run on average when the same callers meet a first-come, first-served limit that takes no time.
 * All tasks of the load must be equally long, so that virtual time can move one task's length at a time.
 */
export function idealRunning(load, window) {
  const queues = new Map(tenantNames.map((tenant) => [tenant, []]));
  const spans = [];
  let free = Array.from({ length: PROCESSES * load.callers }, (_, id) => load.caller(id));
  for (let start = 0; start < window.to; start += load.taskMs) {
    for (const draw of free) queues.get(draw().tenant).push(draw);
    free = [...queues.values()].flatMap((queue) => queue.splice(0, SLOTS_EACH));
    spans.push(...free.map(() => ({ start, end: start + load.taskMs })));
  }
  return meanRunning(spans, window);
}
