import { blockerOf } from '../blockers.js';
import { now } from '../clock.js';
import { askTasks } from '../core/bridge/questions.js';
import type { Core } from '../core/core.js';
import type { RunInfo } from '../core/ports.js';
import type { CheckedOptions } from '../options/task.js';
import type { Blocker } from '../protocol.js';
import type { TaskInfo } from './types.js';

export function inspect(core: Core, limit: number): { running: TaskInfo[]; waiting: TaskInfo[] } {
  // The time may expire a waiter.
  core.bridge.status();
  const time = now();
  const all = core.runs.all().sort((a, b) => a.submittedAt - b.submittedAt || a.id - b.id);
  const called = all.filter((run) => run.attempts > 0).slice(0, limit);
  const runs = [...called, ...all.filter((run) => run.attempts === 0).slice(0, limit)];
  const report = askTasks(
    core.id,
    limit,
    runs.map(({ id }) => id),
  );
  const blockers = new Map(report.blockers);

  const ofRun = (run: RunInfo): TaskInfo => {
    const { key, weight, attempts, state } = run;
    const info = infoOf(run.options, time - run.submittedAt, blockers.get(run.id));
    return { ...info, key, weight, attempt: attempts, state: attempts > 0 ? state : 'waiting' };
  };
  const ofWaiter = ({ id, batch, since, blockedBy }: (typeof report.waiters)[number]): TaskInfo | [] => {
    const record = core.bridge.entryOf(id, batch);
    return record === undefined ? [] : infoOf(record.options, time - since, blockedBy);
  };
  const infos = runs.map(ofRun);
  const waiting = [...infos.slice(called.length), ...report.waiters.flatMap(ofWaiter)].sort((a, b) => b.age - a.age);
  return { running: infos.slice(0, called.length), waiting: waiting.slice(0, limit) };
}

function infoOf(
  { id, kind, key, priority, weight }: CheckedOptions,
  age: number,
  blocker: Blocker | undefined,
): TaskInfo {
  const blockedBy = blockerOf(blocker);
  return { id, kind, key, priority, weight, attempt: 0, age: Math.max(0, age), state: 'waiting', blockedBy };
}
