import Bottleneck from 'bottleneck';

export const peer = 'bottleneck';

export function withRate(maxConcurrent, { limit, interval }) {
  const limiter = new Bottleneck({
    maxConcurrent,
    reservoir: limit,
    reservoirRefreshAmount: limit,
    reservoirRefreshInterval: interval,
  });
  return (task) => limiter.schedule(task);
}

export function withKeys(maxConcurrent, perKey) {
  const overall = new Bottleneck({ maxConcurrent });
  const group = new Bottleneck.Group({ maxConcurrent: perKey });
  group.on('created', (limiter) => limiter.chain(overall));
  return (task, key) => group.key(key).schedule(task);
}

export const withFairKeys = (maxConcurrent) => withKeys(maxConcurrent, 1);

export function withQuota(maxConcurrent, { limit, interval }) {
  const slots = new Bottleneck({ maxConcurrent });
  const quota = new Bottleneck({ reservoir: limit, reservoirRefreshAmount: limit, reservoirRefreshInterval: interval });
  return (task, weight) => slots.schedule(() => quota.schedule({ weight }, task));
}
