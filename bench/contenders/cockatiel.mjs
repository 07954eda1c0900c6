import { BulkheadRejectedError, bulkhead } from 'cockatiel';

export const peer = 'cockatiel';

export function withBoundedQueue(concurrency, maxQueue) {
  const policy = bulkhead(concurrency, maxQueue);
  return { run: (task) => policy.execute(task), isRefusal: (error) => error instanceof BulkheadRejectedError };
}

export function withSignal(concurrency) {
  const policy = bulkhead(concurrency, Infinity);
  return (task) => policy.execute(task, new AbortController().signal);
}
