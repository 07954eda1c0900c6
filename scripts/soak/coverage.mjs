// How often each thing happened. A soak that never reached a feature has shown nothing about it.
import { fail } from './verdict.mjs';

const EXPECTED = {
  call: 'run offer acquire wrap map mapSettled all allSettled stream mapLimit mapLimitSettled burst',
  option:
    'priority maxWait timeout deadline signal retry weight key cost kind concurrency onProgress onError ordered buffer',
  pool: 'reject drop-lowest drop-oldest fifo adaptive-lifo abortGrace rate quotas perKey fair limitsFor retryBudget adaptive shared',
  shared: 'processLimit redisLimit rate update stats close',
  source: 'array iterator async failing left',
  control: 'abort pause resume ready idle clear close stats concurrency maxQueue rate quotas cooldown',
  'control from a callback': 'abort pause ready idle clear close stats concurrency maxQueue rate quotas cooldown',
  charge: 'inCall atEnd late',
  'call from': 'task abort when after isOverload weight key cost limitsFor onProgress source settled retry concurrency',
  outcome: 'fulfilled failed timedOut refused evicted expired cancelled',
  error: 'QUEUE_FULL KEY_QUEUE_FULL EVICTED QUEUE_TIMEOUT CLEARED POOL_CLOSED TASK_TIMEOUT DEADLINE_EXCEEDED',
  'limit reached':
    'pool key batch shared rate sharedRate quota keyRate keyQuota cooldown retryBudget queue keyQueue buffer',
  seen: 'attempt retry abandoned adaptation otherKind listenerThrew everySlotBusy poolCooldown keyCooldown',
};

const counts = new Map(
  Object.entries(EXPECTED).map(([group, names]) => [group, new Map(names.split(' ').map((name) => [name, 0]))]),
);

export function hit(group, name) {
  const ofGroup = counts.get(group);
  if (!ofGroup.has(name)) fail(`${name} is no known ${group}`);
  ofGroup.set(name, ofGroup.get(name) + 1);
}

export function describeCoverage() {
  const describe = ([group, ofGroup]) => `${group}: ${[...ofGroup].map((entry) => entry.join(' ')).join(', ')}`;
  return [...counts].map(describe).join('\n');
}

export function checkCoverage() {
  const missed = [...counts].flatMap(([group, ofGroup]) =>
    [...ofGroup].filter(([, count]) => count === 0).map(([name]) => `${group}: ${name}`),
  );
  if (missed.length > 0) fail('some features were never hit', missed);
}
