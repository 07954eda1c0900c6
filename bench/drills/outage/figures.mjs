import { isDuring, TROUBLE } from '../drills.mjs';
import { latencyAt, recovery } from '../figures.mjs';

/** The whole outage counts, since the time that a breaker takes to notice it is part of what is measured. */
export function outageFiguresOf(sends, { callsWhileDead }) {
  const failures = sends.filter(({ sentAt, isInTime }) => isDuring(TROUBLE, sentAt) && !isInTime);
  return {
    failureMedian: latencyAt(0.5, failures),
    failureP99: latencyAt(0.99, failures),
    callsWhileDead,
    recovery: recovery(sends),
  };
}
