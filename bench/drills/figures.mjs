import { COUNTED, isDuring, LAST_ARRIVAL, TROUBLE } from './drills.mjs';

export const BUCKET_MS = 250;
/** A limiter has recovered only if no call was lost for this long at the end of the drill. */
const PROOF_MS = 500;
export const LONGEST_RECOVERY = LAST_ARRIVAL - TROUBLE.to - PROOF_MS;

const COUNTED_MS = COUNTED.to - COUNTED.from;
const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);

export function latencyAt(quantile, sends) {
  const latencies = sends.map(({ sentAt, settledAt }) => settledAt - sentAt).sort((a, b) => a - b);
  return latencies[Math.ceil(latencies.length * quantile) - 1] ?? null;
}

/**
 * Answers in time over the most that the workers could have given, at the pace that they really kept. It is reckoned in
 * their time, so that a call which straddles an edge of the window counts for its part.
 */
function shareOfCapacity(answers, { workers }) {
  const countedWork = ({ settledAt, workMs }) =>
    Math.max(0, Math.min(settledAt, COUNTED.to) - Math.max(settledAt - workMs, COUNTED.from));
  return sum(answers, countedWork) / (workers * COUNTED_MS);
}

/** Answers in time over the starts that the rate allows. */
function shareOfRate(answers, { limit, interval }) {
  const started = answers.filter(({ settledAt, workMs }) => isDuring(COUNTED, settledAt - workMs));
  return started.length / ((limit * COUNTED_MS) / interval);
}

function goodputOf({ trouble, limit }, sends, answers) {
  if (limit?.rate) return shareOfRate(answers, limit.rate);
  // The calls that count in a flood fit the downstream, so the most that it could give is an answer to each.
  const couldAnswerAll = trouble.rate < (trouble.workers * 1000) / trouble.callMs;
  if (!couldAnswerAll) return shareOfCapacity(answers, trouble);
  const asked = sends.filter(({ sentAt }) => isDuring(COUNTED, sentAt));
  return sum(asked, ({ isInTime }) => Number(isInTime)) / asked.length;
}

export function recovery(sends) {
  const lastLoss = sends.findLast(({ isInTime }) => !isInTime)?.sentAt ?? 0;
  const time = Math.max(0, lastLoss - TROUBLE.to);
  return time <= LONGEST_RECOVERY ? time : null;
}

function answersPerSecond(answers) {
  const buckets = new Array(LAST_ARRIVAL / BUCKET_MS).fill(0);
  for (const { settledAt } of answers) {
    if (settledAt < LAST_ARRIVAL) buckets[Math.floor(settledAt / BUCKET_MS)] += 1000 / BUCKET_MS;
  }
  return buckets;
}

/** What a drill's sends come to. A flood's own calls count for nothing. `null` means that there is no such figure. */
export function figuresOf(drill, allSends) {
  const settledInWindow = ({ settledAt }) => isDuring(COUNTED, settledAt);
  const sends = allSends.filter(({ isFlood }) => !isFlood);
  const answers = sends.filter(({ isInTime }) => isInTime);
  return {
    goodput: goodputOf(drill, sends, answers),
    perSecond: (answers.filter(settledInWindow).length * 1000) / COUNTED_MS,
    answerP99: latencyAt(0.99, answers.filter(settledInWindow)),
    recovery: recovery(sends),
    refusedByBreaker: allSends.filter(({ code }) => code === 'CIRCUIT_OPEN').length,
    timeline: answersPerSecond(answers),
  };
}
