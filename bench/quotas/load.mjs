// What the scenarios ask of a limiter. It is fixed before a run, and the same for every contender.
import { seededRandom } from '../../__test__/support/random.mjs';

/** As the limiters are told it. Bottleneck needs a multiple of 250 ms, so the margin is taken off the server's window. */
export const QUOTA = { limit: 200_000, interval: 2000 };
export const PROMPTS = 1000;
export const SLOTS = 32;
export const ANSWER_MS = 20;
export const OVERESTIMATE = 3;
/** How many of the server's windows are watched when estimates are too high. The prompts outlast them. */
export const WINDOWS = 4;

export const RATE = { limit: 200, interval: 1000 };
export const QUIET = { tenants: 20, ofRate: 0.4 };
export const FLOOD = { ofRate: 3 };
export const ARRIVALS_MS = 5000;
export const IN_TIME_MS = 1000;

const GRAIN = 2 ** 32;

/** In tokens: nine in ten from 100 to 1 000, and the rest from 2 000 to 10 000. */
export function promptCosts() {
  const { below, oneIn } = seededRandom('prompts');
  return Array.from({ length: PROMPTS }, () => (oneIn(10) ? 2000 + below(8001) : 100 + below(901)));
}

/** Poisson arrivals. */
export function tenantArrivals() {
  const { below } = seededRandom('tenants');
  const fraction = () => below(GRAIN) / GRAIN;
  const ofRate = QUIET.ofRate + FLOOD.ofRate;
  const meanGap = RATE.interval / (RATE.limit * ofRate);
  const arrivals = [];
  for (let time = 0; time < ARRIVALS_MS; time -= Math.log(1 - fraction()) * meanGap) {
    const isQuiet = fraction() * ofRate < QUIET.ofRate;
    arrivals.push({ time, isQuiet, tenant: isQuiet ? `quiet-${below(QUIET.tenants)}` : 'flood' });
  }
  return arrivals;
}
