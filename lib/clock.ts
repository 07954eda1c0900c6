// Monotonic time. `performance.now` is looked up when used, so that fake timers can move it.

/** Whole milliseconds, so that adding it to a fake clock's readings rounds nothing. */
let skew = 0;
let latest = 0;

export function now(): number {
  const time = performance.now() + skew;
  if (time >= latest) return (latest = time);
  // A fake clock was installed or removed.
  skew += Math.ceil(latest - time);
  return (latest = Math.max(latest, performance.now() + skew));
}

/** Returns a function to call with the time that fake timers have skipped since now, unseen by `performance.now`. */
export function expectSkip(): (skipped: number) => void {
  const before = skew;
  return (skipped) => {
    skew = Math.max(skew, before + Math.ceil(skipped));
  };
}
