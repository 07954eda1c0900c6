import PQueue, { TimeoutError } from 'p-queue';

export const peer = 'p-queue';

export function limiter(concurrency) {
  const queue = new PQueue({ concurrency });
  return (task) => queue.add(task);
}

export function withPriority(concurrency) {
  const queue = new PQueue({ concurrency });
  return (task, priority) => queue.add(task, { priority });
}

export function withTimeout(concurrency, timeout) {
  const queue = new PQueue({ concurrency, timeout });
  return { run: (task) => queue.add(task), isTimeout: (error) => error instanceof TimeoutError };
}

export function withListener(concurrency) {
  const queue = new PQueue({ concurrency }).on('completed', () => {});
  return (task) => queue.add(task);
}

export function withRate(concurrency, { limit, interval }) {
  const queue = new PQueue({ concurrency, intervalCap: limit, interval });
  return (task) => queue.add(task);
}

// It has no keys, so each key gets a queue that feeds the common one.
export function withKeys(concurrency, perKey) {
  const overall = new PQueue({ concurrency });
  const queues = new Map();
  return (task, key) => {
    if (!queues.has(key)) queues.set(key, new PQueue({ concurrency: perKey }));
    return queues.get(key).add(() => overall.add(task));
  };
}

export const withFairKeys = (concurrency) => withKeys(concurrency, 1);

export const withQuota = (concurrency, { limit, interval }, meanCost) =>
  withRate(concurrency, { limit: Math.floor(limit / meanCost), interval });

export function withSignal(concurrency) {
  const queue = new PQueue({ concurrency });
  return (task) => queue.add(task, { signal: new AbortController().signal });
}
