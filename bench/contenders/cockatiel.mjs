import { setMaxListeners } from 'node:events';
import {
  bulkhead,
  BulkheadRejectedError,
  circuitBreaker,
  ConsecutiveBreaker,
  handleAll,
  TaskCancelledError,
  timeout,
  TimeoutStrategy,
  wrap,
} from 'cockatiel';

export const peer = 'cockatiel';

export function withBoundedQueue(concurrency, maxQueue) {
  const policy = bulkhead(concurrency, maxQueue);
  return { run: (task) => policy.execute(task), isRefusal: (error) => error instanceof BulkheadRejectedError };
}

// It has nothing for nested calls or the event loop.
export function withGuards(concurrency, totalTimeout) {
  // Every call in flight listens to one signal. Left to itself cockatiel uses its own, and Node 20 warns of a leak.
  const { signal } = new AbortController();
  setMaxListeners(0, signal);
  const policy = wrap(
    circuitBreaker(handleAll, { halfOpenAfter: 5000, breaker: new ConsecutiveBreaker(5) }),
    timeout(totalTimeout, TimeoutStrategy.Aggressive),
    bulkhead(concurrency, Infinity),
  );
  return { run: (task) => policy.execute(task, signal), isTimeout: (error) => error instanceof TaskCancelledError };
}

export function withSignal(concurrency) {
  const policy = bulkhead(concurrency, Infinity);
  return (task) => policy.execute(task, new AbortController().signal);
}
