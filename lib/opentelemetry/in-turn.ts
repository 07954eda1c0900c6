// The SDK calls every pool's callback at once. One line for all of them lets the event loop run in between.
import { Pacer } from '../pacer.js';

let line: { pacer: Pacer; last: Promise<void> } | undefined;

/** Calls `observe`, which returns how many samples it made, after those that came before it. */
export function inTurn(observe: () => number): Promise<void> {
  const joined = (line ??= { pacer: new Pacer(), last: Promise.resolve() });
  const done = joined.last.then(observe).then((samples) => joined.pacer.after(samples));
  const leave = (): void => {
    if (joined.last === last) line = undefined;
  };
  const last = (joined.last = done.then(leave, leave));
  return done;
}
