import { blockerOf } from '../blockers.js';
import { now } from '../clock.js';
import { connection } from '../core/channel.js';
import type { Driver } from '../core/driver.js';
import type { Run } from '../core/run.js';
import type { Terms } from '../options/terms.js';
import type { Blocker } from '../protocol.js';
import type { TaskInfo } from './types.js';

export function inspect(driver: Driver, limit: number): { running: TaskInfo[]; waiting: TaskInfo[] } {
  const time = now();
  // This ends the credit, so that the scheduler knows every task.
  driver.send.clock(time);
  driver.status();

  const inUse = driver.runs.all().filter((run) => run.terms !== undefined);
  inUse.sort((a, b) => a.submittedAt - b.submittedAt);
  const called = inUse.filter((run) => run.attempts > 0).slice(0, limit);
  const runs = [...called, ...inUse.filter((run) => run.attempts === 0).slice(0, limit)];
  const report = connection.inspect(
    driver.channel.id,
    limit,
    runs.map(({ id }) => id),
  );

  const ofRun = (run: Run, index: number): TaskInfo => {
    const { weight, blockedBy } = report.runs[index] ?? (run.terms as Terms & { blockedBy?: undefined });
    const info = infoOf(run.terms as Terms, time - run.submittedAt, blockedBy);
    return { ...info, key: run.key, weight, attempt: run.attempts, state: run.attempts > 0 ? run.state : 'waiting' };
  };
  const ofWaiter = ({ ticket, since, blockedBy }: (typeof report.waiters)[number]): TaskInfo | [] => {
    const terms = driver.tickets.holderOf(ticket).describe?.();
    return terms === undefined ? [] : infoOf(terms, time - since, blockedBy);
  };
  const infos = runs.map(ofRun);
  const waiters = [...driver.router.startsAhead(), ...report.waiters].flatMap(ofWaiter);
  const waiting = [...infos.slice(called.length), ...waiters].sort((a, b) => b.age - a.age);
  return { running: infos.slice(0, called.length), waiting: waiting.slice(0, limit) };
}

function infoOf({ id, kind, key, priority, weight }: Terms, age: number, blocker: Blocker | undefined): TaskInfo {
  const blockedBy = blockerOf(blocker);
  return { id, kind, key, priority, weight, attempt: 0, age: Math.max(0, age), state: 'waiting', blockedBy };
}
