// Monotonic time. `performance.now` is looked up when used, so that fake timers can move it.

/** Fields, because V8 would allocate each new value of a variable. */
const clock = {
  /** Whole milliseconds, so that adding it to a fake clock's readings rounds nothing. */
  skew: 0,
  latest: 0,
};

// The global `performance` is a getter, which costs a third of a reading. Whatever replaces it replaces the timers too.
const atLoad = { setTimeout, performance };

export function now(): number {
  const time = (setTimeout === atLoad.setTimeout ? atLoad.performance : performance).now() + clock.skew;
  return time >= clock.latest ? (clock.latest = time) : catchUp(time);
}

/** A fake clock was installed or removed. */
function catchUp(time: number): number {
  const skipped = Math.ceil(clock.latest - time);
  clock.skew += skipped;
  return (clock.latest = Math.max(clock.latest, time + skipped));
}

/** Returns a function to call with the time that fake timers have skipped since now, unseen by `performance.now`. */
export function expectSkip(): (skipped: number) => void {
  const before = clock.skew;
  return (skipped) => {
    clock.skew = Math.max(clock.skew, before + Math.ceil(skipped));
  };
}
