// `create` gives `submit(task)`, which calls `task({ signal })`. All have the same timeout and open time.
import { withTotalTimeout } from '../contenders.mjs';
import { PATIENCE, PLACES, SLOTS } from '../drills.mjs';
import { OPEN_FOR } from './drills.mjs';

export const outageContenders = {
  spillway: {
    label: 'spillway',
    create: (overrides) => withTotalTimeout({ maxQueue: PLACES, breaker: { openFor: OPEN_FOR }, ...overrides }),
  },

  'spillway-no-breaker': {
    label: 'spillway, no breaker',
    create: () => withTotalTimeout({ maxQueue: PLACES }),
  },

  cockatiel: {
    label: 'cockatiel',
    peer: 'cockatiel',
    async create() {
      const { bulkhead, circuitBreaker, ConsecutiveBreaker, handleAll, timeout, TimeoutStrategy, wrap } =
        await import('cockatiel');
      const policy = wrap(
        circuitBreaker(handleAll, { halfOpenAfter: OPEN_FOR, breaker: new ConsecutiveBreaker(5) }),
        // Outside the bulkhead, so that it covers the wait, as `totalTimeout` does.
        timeout(PATIENCE, TimeoutStrategy.Aggressive),
        bulkhead(SLOTS, PLACES),
      );
      return (task) => policy.execute(task);
    },
  },

  opossum: {
    label: 'opossum',
    peer: 'opossum',
    async create() {
      const { default: CircuitBreaker } = await import('opossum');
      // No `capacity`: it has no queue behind it, so it would refuse callers in the calm.
      const breaker = new CircuitBreaker((task) => task({ signal: breaker.getSignal() }), {
        timeout: PATIENCE,
        errorThresholdPercentage: 50,
        resetTimeout: OPEN_FOR,
        autoRenewAbortController: true,
      });
      return (task) => breaker.fire(task);
    },
  },
};
