// Random options. Durations are a few milliseconds, so that every limit races every other.
import { hit } from './coverage.mjs';
import { Family } from './family.mjs';
import { Failure } from './outcomes.mjs';

export const BATCH_KIND = 'batch';
export const HEAVIEST = 9;
/** More than a pool tells apart. */
const MANY_KINDS = 130;

const sometimes = (random, odds, make) => (random.oneIn(odds) ? make() : undefined);

export const randomConcurrency = (random) => random.pick([1, 2, 3, 5, 8, 16, 40]);
export const randomMaxQueue = (random) => random.pick([0, 1, 4, 16, 64, Infinity]);
const randomBurst = (random, least) => sometimes(random, 4, () => least * random.pick([0.5, 1]));
export const randomRate = (random) => ({
  limit: 1 + random.below(40),
  interval: 2 + random.below(10),
  burst: randomBurst(random, 1),
});
export const randomWeight = (random) => random.pick([1, 1, 1, 2, 3, HEAVIEST]);
export const randomKey = (random) =>
  random.oneIn(4) ? `rare ${random.below(1e9)}` : random.pick(['a', 'a', 'b', 'c']);

export const randomId = (random) => random.pick(['x', 'y', 'z']);

/** The largest is above every limit. It is rare, since a key then owes it for seconds of real time. */
export const randomCost = (random) => ({ tokens: random.oneIn(200) ? 500 : random.pick([0, 0.5, 1, 3, 3, 10, 25]) });
export const randomQuotas = (random) => ({
  tokens: { limit: 20 + random.below(200), interval: 2 + random.below(10), burst: randomBurst(random, 20) },
  requests: sometimes(random, 2, () => randomRate(random)),
});

export const keyLimits = (random) => ({
  concurrency: random.pick([1, 2, 3, 4, Infinity]),
  maxQueue: random.pick([0, 2, undefined, undefined]),
  rate: sometimes(random, 3, () => ({ ...randomRate(random), limit: 1 + random.below(6) })),
  quotas: sometimes(random, 3, () => randomQuotas(random)),
  share: sometimes(random, 2, () => random.pick([0.5, 3])),
});

/** A shared limit's windows run in real time, so in virtual time only one that never fills can be replayed. */
export const NEVER_FULL = { tokens: { limit: 1e12, interval: 5 } };

/** Small, since the members' own limits leave little for a shared one to hold back. */
const scarceQuotas = (random, tokens) => ({
  tokens: { limit: tokens + random.below(tokens), interval: 8 + random.below(12) },
  requests: sometimes(random, 2, () => ({ limit: tokens, interval: 8 + random.below(12) })),
});

export function sharedKeyLimits({ random, clock }) {
  const concurrency = random.pick([1, 2, 3, 4, Infinity]);
  if (clock.isVirtual) return { concurrency };
  return {
    concurrency,
    rate: sometimes(random, 2, () => ({ limit: 1 + random.below(4), interval: 5 + random.below(10) })),
    quotas: sometimes(random, 2, () => scarceQuotas(random, 3)),
  };
}

/** All that a shared limit can have besides its concurrency and rate. */
export function sharedFeatures(round) {
  const { random, clock } = round;
  const overrides = { a: sharedKeyLimits(round), c: sharedKeyLimits(round) };
  return {
    quotas: clock.isVirtual ? NEVER_FULL : scarceQuotas(random, 12),
    perKey: { ...sharedKeyLimits(round), limitsFor: (key) => overrides[key] },
    hasCooldowns: !clock.isVirtual,
  };
}

/** Fair shares in half of the limits that have keys. */
export function withFairShares(random, options) {
  const { perKey } = options;
  if (!perKey || random.oneIn(2)) return options;
  const limitsFor =
    perKey.limitsFor && ((key) => (key === 'a' ? { ...perKey.limitsFor(key), share: 3 } : perKey.limitsFor(key)));
  return { ...options, perKey: { ...perKey, fair: true, share: random.pick([undefined, 0.5]), limitsFor } };
}

export function briefLimitOptions(round) {
  const { random } = round;
  const concurrency = random.pick([3, 8, 30]);
  if (random.oneIn(3)) return { concurrency };
  const { quotas, perKey, hasCooldowns } = sharedFeatures(round);
  if (random.oneIn(3)) perKey.limitsFor = undefined;
  return {
    concurrency,
    quotas: sometimes(random, 2, () => quotas),
    perKey: random.oneIn(4) ? undefined : perKey,
    hasCooldowns: hasCooldowns && random.oneIn(2),
  };
}

/** A pool reads the event loop in real time, so in virtual time only a limit that is never near can be replayed. */
const NEVER_BUSY = 1e9;

export const randomBreaker = (random) => ({
  failureRatio: random.pick([undefined, 0.15, 1]),
  openFor: random.pick([0, 3, 10, 25]),
  per: random.pick([undefined, 'key']),
  whenOpen: random.pick([undefined, 'wait']),
});

/** Half of the pools have none, since those take shorter ways and are held to stricter checks. */
export function safeguards({ random, clock }) {
  if (random.oneIn(2)) return {};
  const totalTimeout = sometimes(random, 3, () => random.pick([2, 8, 20, 60]));
  return {
    totalTimeout,
    ...(totalTimeout && random.oneIn(2) && { overflow: undefined, order: undefined }),
    breaker: sometimes(random, 2, () => randomBreaker(random)),
    reentrant: random.oneIn(2),
    maxEventLoopBusy: sometimes(random, 3, () => (clock.isVirtual ? NEVER_BUSY : random.pick([3, 10]))),
    freesSlots: random.oneIn(2),
  };
}

export function poolOptions(random) {
  const adaptive = sometimes(random, 5, () => ({ min: 1, max: 40 }));
  return {
    // The widest pools make more decisions at once than one page holds.
    concurrency: !adaptive && random.oneIn(6) ? random.pick([1500, Infinity]) : randomConcurrency(random),
    maxQueue: randomMaxQueue(random),
    overflow: random.pick(['reject', 'drop-lowest', 'drop-oldest']),
    order: random.pick(['fifo', 'adaptive-lifo']),
    abortGrace: random.pick([0, 3, 10, Infinity, Infinity]),
    maxWait: sometimes(random, 8, () => random.below(30)),
    timeout: sometimes(random, 8, () => 1 + random.below(20)),
    retry: sometimes(random, 8, () => ({ retries: 2, delay: 1 })),
    rate: sometimes(random, 4, () => randomRate(random)),
    quotas: sometimes(random, 4, () => randomQuotas(random)),
    perKey: sometimes(random, 2, () => ({ ...keyLimits(random), fair: random.oneIn(2) })),
    retryBudget: sometimes(random, 4, () => ({ ratio: random.pick([0, 0.002, 0.2]), minPerSecond: random.below(2) })),
    adaptive,
  };
}

/** Those that a private pool takes too. */
export function itemOptions(round, subject) {
  const { random } = round;
  return {
    timeout: sometimes(random, 5, () => 1 + random.below(8)),
    deadline: sometimes(random, 8, () => Date.now() + random.below(30)),
    signal: sometimes(random, 5, () => random.pick(round.controllers).signal),
    retry: sometimes(random, 4, () => retryOptions(round, subject)),
    weight: sometimes(random, 5, () => randomWeight(random)),
  };
}

export function taskOptions(round, subject) {
  const { random } = round;
  const options = itemOptions(round, subject);
  options.priority = sometimes(random, 2, () => random.pick([-1, 1, 2, random.fraction()]));
  options.id = sometimes(random, 3, () => randomId(random));
  options.maxWait = sometimes(random, 6, () => random.below(12));
  options.key = sometimes(random, 2, () => randomKey(random));
  options.kind = sometimes(random, 3, () => `kind ${random.below(subject.takesManyKinds ? MANY_KINDS : 2)}`);
  // Parents in two pools may each wait for the other's shared key, and only a time limit ends that.
  if (subject.shared?.whole.hasKeys && Family.around(subject)?.hasKeyInLineage) options.deadline ??= Date.now() + 150;
  if (subject.allowances.takesCosts) options.cost = sometimes(random, 2, () => randomCost(random));
  if (options.retry && subject.allowances.hasCooldowns && random.oneIn(2)) addCooldown(options.retry, round, subject);
  return options;
}

function addCooldown(retry, round, subject) {
  const { random } = round;
  const { shared } = subject;
  retry.cooldown = subject.options.perKey && random.oneIn(2) ? 'key' : 'pool';
  if (shared?.whole.hasCooldowns && random.oneIn(2)) retry.cooldown = 'shared';
  retry.after = (error) => {
    round.reenter('after', subject);
    const pause = random.pick([undefined, 0, 2, retry.maxDelay + 1]);
    // Only a task's own failure tells its key.
    const key = retry.cooldown === 'key' ? error.key : undefined;
    if (pause === undefined || (retry.cooldown === 'key' && key === undefined)) return pause;
    const until = round.clock.now() + Math.min(pause, retry.maxDelay);
    subject.allowances.cooldowns.note(until, key);
    if (retry.cooldown !== 'shared') {
      hit('seen', `${retry.cooldown}Cooldown`);
    } else if (!shared.isClosed) {
      shared.hit('retryCooldown');
      shared.cooldowns.note(until);
    }
    return pause;
  };
}

function retryOptions(round, subject) {
  const { random } = round;
  const hook = (name, answers) => () => {
    round.reenter(name, subject);
    if (random.oneIn(20)) throw new Failure();
    return random.pick(answers);
  };
  return {
    retries: 1 + random.below(3),
    delay: random.below(4),
    maxDelay: 10,
    jitter: random.oneIn(2),
    holdSlot: subject.freesSlots ? random.oneIn(4) : undefined,
    when: sometimes(random, 2, () => hook('when', [true, true, true, false])),
    after: sometimes(random, 3, () => hook('after', [0, 2, '0.003', 'soon', null, 60_000])),
  };
}

export function noteOptions(options) {
  for (const name in options) if (options[name] !== undefined) hit('option', name);
}
