import { startRedis } from '../../__test__/support/redis.mjs';
import { RealClock, VirtualClock } from './clocks.mjs';
import { crowdOf } from './crowds.mjs';
import { briefLimitOptions, randomBreaker, sharedFeatures, withFairShares } from './options.mjs';
import { fastRandom } from './random.mjs';
import { Round } from './round.mjs';
import { openProcessLimit, openRedisLimit } from './shared.mjs';
import { Subject } from './subject.mjs';

/**
 * Sets up each round. An even one is in virtual time with pools of its own, so it can be played again alone. An odd one
 * is in real time, and adds the pools and shared limits that last for the whole soak.
 */
export class Stage {
  #seed;
  #onRedis;
  #round;
  #redis;
  #lasting;

  constructor(seed, onRedis) {
    this.#seed = seed;
    this.#onRedis = onRedis;
    process.removeAllListeners('warning').on('warning', (warning) => this.#round.onWarning(warning));
  }

  /** Returns how many tasks it took. */
  async play(number, size) {
    const random = fastRandom(`${this.#seed}:${number}`);
    // Pools seed their jitter from it. How many do so depends on the private pools that earlier rounds left for reuse.
    const jitterSeed = random.fraction();
    Math.random = () => jitterSeed;
    const clock = number % 2 === 0 ? new VirtualClock() : new RealClock();
    const round = (this.#round = new Round(random, clock, size));
    // What a round in real time leaves in a limit's windows must not reach one that is replayed.
    const options = withFairShares(random, briefLimitOptions(round));
    const shared = await openProcessLimit(clock.isVirtual ? 'virtual' : 'brief', options);
    for (const limit of [shared, shared, undefined, undefined, undefined, undefined]) {
      round.add(new Subject(round, { shared: limit }));
    }
    if (!clock.isVirtual) {
      for (const subject of (this.#lasting ??= await this.#openLasting(round))) {
        subject.join(round);
        round.add(subject);
      }
    }
    const crowd = crowdOf(number);
    await round.play(crowd && (() => crowd(round, shared)));
    await shared.handle.close();
    clock.restore();
    return round.tasks;
  }

  async close() {
    for (const subject of this.#lasting ?? []) await subject.close();
    for (const subject of this.#lasting ?? []) await subject.shared?.handle.close();
    await this.#redis?.stop();
  }

  async #openLasting(round) {
    const { url } = (this.#redis = await startRedis());
    this.#onRedis(Number(/process_id:(\d+)/.exec(await this.#redis.command('INFO', 'server'))[1]));
    const rate = { limit: 20, interval: 10 };
    const inProcess = await openProcessLimit('lasting', { concurrency: 12, rate: { ...rate, burst: 8 } });
    const detailed = await openProcessLimit('detailed', {
      concurrency: 12,
      ...withFairShares(round.random, sharedFeatures(round)),
    });
    const limits = [
      inProcess,
      inProcess,
      ...openRedisLimit('plain', url, { concurrency: 12 }),
      ...openRedisLimit('rated', url, { concurrency: 12, rate }),
      detailed,
      detailed,
      ...openRedisLimit('detailed', url, { concurrency: 12, ...withFairShares(round.random, sharedFeatures(round)) }),
    ];
    for (const limit of limits) limit.isLasting = true;
    // Whatever the seed, each table that could leak is in some pool that lasts.
    const features = [
      { perKey: { concurrency: 2 } },
      { perKey: { concurrency: Infinity, rate, fair: true }, quotas: { tokens: { limit: 200, interval: 5 } } },
      { adaptive: { min: 1, max: 40 }, concurrency: 8 },
      { retryBudget: { ratio: 0.2, minPerSecond: 1 }, rate },
      { adaptive: undefined, concurrency: Infinity },
      { reentrant: true, freesSlots: true, concurrency: 3, breaker: { ...randomBreaker(round.random), per: 'key' } },
    ];
    // And every safeguard meets each kind of shared limit, beside a member that has whatever the seed gives it.
    const guarded = () => ({
      totalTimeout: round.random.pick([20, 60]),
      breaker: { ...randomBreaker(round.random), failureRatio: 0.15 },
      reentrant: true,
      maxEventLoopBusy: 10,
      freesSlots: true,
    });
    const untimed = { totalTimeout: undefined, reentrant: true };
    const ofMembers = [guarded(), {}, guarded(), {}, untimed, {}, untimed, {}, untimed, {}];
    const plans = [
      ...limits.map((shared, index) => ({ shared, overrides: ofMembers[index] })),
      ...features.map((overrides) => ({ overrides })),
    ];
    return plans.map((plan) => new Subject(round, { ...plan, isLasting: true }));
  }
}
