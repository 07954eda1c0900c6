// Random options. Durations are a few milliseconds, so that every limit races every other.
import { hit } from './coverage.mjs';
import { Failure } from './outcomes.mjs';

export const BATCH_KIND = 'batch';
export const HEAVIEST = 9;
/** More than a pool tells apart. */
const MANY_KINDS = 130;

const sometimes = (random, odds, make) => (random.oneIn(odds) ? make() : undefined);

export const randomConcurrency = (random) => random.pick([1, 2, 3, 5, 8, 16, 40]);
export const randomMaxQueue = (random) => random.pick([0, 1, 4, 16, 64, Infinity]);
export const randomRate = (random) => ({ limit: 1 + random.below(40), interval: 2 + random.below(10) });
export const randomWeight = (random) => random.pick([1, 1, 1, 2, 3, HEAVIEST]);
export const randomKey = (random) =>
  random.oneIn(4) ? `rare ${random.below(1e9)}` : random.pick(['a', 'a', 'b', 'c']);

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
    perKey: sometimes(random, 3, () => ({
      concurrency: 1 + random.below(4),
      maxQueue: random.pick([0, 2, undefined]),
    })),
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
  options.maxWait = sometimes(random, 6, () => random.below(12));
  options.key = sometimes(random, 2, () => randomKey(random));
  options.kind = sometimes(random, 3, () => `kind ${random.below(subject.takesManyKinds ? MANY_KINDS : 2)}`);
  return options;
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
    when: sometimes(random, 2, () => hook('when', [true, true, true, false])),
    after: sometimes(random, 3, () => hook('after', [0, 2, '0.003', 'soon', null, 60_000])),
  };
}

export function noteOptions(options) {
  for (const name in options) if (options[name] !== undefined) hit('option', name);
}
