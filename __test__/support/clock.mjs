import { FakeTime } from './fake-time.mjs';
import { settle } from './turns.mjs';

class VirtualClock extends FakeTime {
  /** Moves time on, firing each timer at its own instant and settling after each. */
  async advance(ms) {
    const end = this.elapsed + ms;
    do await settle();
    while (this.fireNextBy(end));
  }

  sleep(ms) {
    return new Promise((resolve) => setTimeout(resolve, ms));
  }
}

/** Fakes time until the test `t` ends. */
export function virtualClock(t) {
  const clock = new VirtualClock(Math.ceil(performance.now()));
  t.after(() => clock.restore());
  return clock;
}
