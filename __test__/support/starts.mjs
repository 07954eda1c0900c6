import { virtualClock } from './clock.mjs';
import { makePool } from './pools.mjs';
import { watch } from './turns.mjs';

export const perSecond = (limit) => ({ limit, interval: 1000 });

/** A pool in virtual time. `submit(name, options, body)` runs a task, and `starts` gets the name and time of each call. */
export function timedPool(t, poolOptions) {
  const clock = virtualClock(t);
  const pool = makePool({ concurrency: 10, ...poolOptions });
  const starts = [];
  const note = (name) => void starts.push(`${name}@${clock.elapsed}`);
  const submit = (name, options, body) => watch(pool.run((context) => note(name) ?? body?.(context), options));
  return { clock, pool, starts, note, submit };
}

export const failOnce = ({ attempt }) => (attempt === 1 ? Promise.reject('down') : undefined);
