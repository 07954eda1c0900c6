import { seededRandom } from '../../__test__/support/random.mjs';
import { conditionsAt, LAST_ARRIVAL } from './drills.mjs';

const GRAIN = 2 ** 32;

/**
 * Poisson arrivals, fixed before the drill begins, so that no limiter can slow its own load. `ratesAt(time)` gives
 * `rate` and perhaps `floodRate`.
 */
export function arrivalsUntil(end, ratesAt, seed) {
  const random = seededRandom(seed);
  const fraction = () => random.below(GRAIN) / GRAIN;
  const arrivals = [];
  for (let time = 0; time < end;) {
    const { rate, floodRate = 0 } = ratesAt(time);
    arrivals.push({ time, isFlood: fraction() * (rate + floodRate) < floodRate });
    time -= (Math.log(1 - fraction()) * 1000) / (rate + floodRate);
  }
  return arrivals;
}

export const arrivalsOf = (drill, seed) => arrivalsUntil(LAST_ARRIVAL, (time) => conditionsAt(drill, time), seed);
