// What a caller may be told, and what the statistics must make of it.
import { PoolError } from 'spillway';
import { hit } from './coverage.mjs';
import { fail } from './verdict.mjs';

export const OUTCOMES = ['fulfilled', 'failed', 'timedOut', 'refused', 'evicted', 'expired', 'cancelled'];

/** What tasks, hooks and sources throw. It is no Error, because a stack costs more than a task. */
export class Failure {
  constructor(key) {
    if (key !== undefined) this.key = key;
  }
}
/** The reason of every abort. */
export class Abort {}

const BY_CODE = {
  QUEUE_FULL: 'refused',
  KEY_QUEUE_FULL: 'refused',
  EVICTED: 'evicted',
  QUEUE_TIMEOUT: 'expired',
  CLEARED: 'cancelled',
  TASK_TIMEOUT: 'timedOut',
};

export function checkReason(reason) {
  if (reason instanceof PoolError) hit('error', reason.code);
  else if (!(reason instanceof Failure || reason instanceof Abort)) fail('an error came that nobody threw', reason);
}

export function outcomeOf(reason, { wasCalled, cameAfterClose }) {
  checkReason(reason);
  if (reason instanceof Failure) return 'failed';
  if (reason instanceof Abort) return 'cancelled';
  if (reason.started !== wasCalled) fail('`started` is wrong', reason);
  if (reason.code === 'DEADLINE_EXCEEDED') return wasCalled ? 'timedOut' : 'expired';
  if (reason.code === 'POOL_CLOSED') return cameAfterClose ? 'refused' : 'cancelled';
  return BY_CODE[reason.code];
}
