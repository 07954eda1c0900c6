// The replicas of a service, each with a pool and a handle of its own on one shared limit.
import { randomUUID } from 'node:crypto';
import { processLimit, redisLimit } from 'spillway';

const LEASE = 10_000;

/**
 * Gives `submit`, which sends calls to the replicas in turn, and `close`. The limit is in the Redis at `url`, or
 * without one in this process.
 */
export async function openReplicas({ replicas, slots, limit }, { create }, url) {
  const name = `drill-${randomUUID()}`;
  const handles = Array.from({ length: replicas }, (_, index) =>
    url === undefined
      ? processLimit(name, limit)
      : // Handles with equal options would be one member. These compete as separate processes do.
        redisLimit(name, { ...limit, url, lease: LEASE + index, fallbackConcurrency: 0 }),
  );
  const submits = await Promise.all(handles.map((shared) => create({ concurrency: slots, shared })));
  let turn = 0;
  return {
    submit: (task, options) => submits[turn++ % replicas](task, options),
    countMembers: async () => (await handles[0].stats()).members,
    close: () => Promise.all(handles.map((handle) => handle.close())),
  };
}
