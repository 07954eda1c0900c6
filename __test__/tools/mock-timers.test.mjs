import { mock, test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import declareCases from './cases.cjs';

const nextTurn = setImmediate;
// On a slow machine, a pool leaves the first to the event loop.
const twoTurns = () => nextTurn().then(() => nextTurn());

declareCases({
  test,
  load: async () => [await import('spillway'), (await import('spillway/p-limit')).default],
  clock: {
    install: () => mock.timers.enable({ now: Date.now() }),
    // `tick` runs no microtasks, and a pool sets its timer and acts on it in them.
    async advance(ms) {
      await twoTurns();
      mock.timers.tick(ms);
      await twoTurns();
    },
    remove: () => mock.timers.reset(),
  },
});
