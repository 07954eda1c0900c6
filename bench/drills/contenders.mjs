// `create` gives `submit(task, { priority, patience })`, with one configuration for every drill.
import { PATIENCE, PLACES, SLOTS } from './drills.mjs';

async function openPool(options) {
  const { Pool } = await import('spillway');
  return new Pool({ concurrency: SLOTS, ...options });
}

/** The pool knows the callers' patience, and a call says only its priority. */
export async function withTotalTimeout(options) {
  const pool = await openPool({ totalTimeout: PATIENCE, ...options });
  return (task, { priority }) => pool.run(task, { priority });
}

export async function withDeadlines(options) {
  const pool = await openPool({ maxQueue: PLACES, ...options });
  return (task, { priority, patience }) => pool.run(task, { priority, deadline: Date.now() + patience });
}

const spillway = (label, setUp, options) => ({
  label,
  setUp,
  options,
  create: (overrides) => withTotalTimeout({ ...options, ...overrides }),
});

/** The contenders that the goals are for. */
export const recommended = {
  spillway: spillway('spillway, 20', 'totalTimeout, 20 places', { maxQueue: 20 }),
  'spillway-5000': spillway('spillway, 5 000', 'totalTimeout, 5 000 places', { maxQueue: 5000 }),
  'spillway-guarded': spillway('spillway, guarded', 'with a breaker and more', {
    maxQueue: 100,
    breaker: {},
    reentrant: true,
    maxEventLoopBusy: 100,
  }),
};

async function cockatiel() {
  const { bulkhead } = await import('cockatiel');
  const policy = bulkhead(SLOTS, PLACES);
  return (task, { signal }) => policy.execute(task, signal);
}

/**
 * Gives `enqueue` a signal that aborts if the task is still waiting when its caller gives up. An abort after that would
 * make p-queue free the slot of a call that the downstream is still working on, and so pass its limit.
 */
function withTimeoutSignal(enqueue) {
  return (task, { priority, patience }) => {
    const controller = new AbortController();
    const timer = setTimeout(() => controller.abort(), patience);
    const start = () => {
      clearTimeout(timer);
      return task();
    };
    return enqueue(start, { priority, signal: controller.signal }).finally(() => clearTimeout(timer));
  };
}

export const contenders = {
  ...recommended,

  'spillway-defaults': {
    label: 'spillway, defaults',
    setUp: 'fifo, reject when full',
    create: withDeadlines,
  },

  'p-limit': {
    label: 'p-limit',
    setUp: 'an unbounded queue',
    peer: 'p-limit',
    async create() {
      const { default: pLimit } = await import('p-limit');
      const limit = pLimit(SLOTS);
      return (task) => limit(task);
    },
  },

  'p-queue': {
    label: 'p-queue',
    setUp: 'with a timeout signal',
    peer: 'p-queue',
    async create() {
      const { default: PQueue } = await import('p-queue');
      const queue = new PQueue({ concurrency: SLOTS });
      return withTimeoutSignal((task, options) => queue.add(task, options));
    },
  },

  cockatiel: {
    label: 'cockatiel',
    setUp: 'a bulkhead',
    peer: 'cockatiel',
    create: cockatiel,
  },

  'cockatiel-signal': {
    label: 'cockatiel, signal',
    setUp: 'with a timeout signal',
    peer: 'cockatiel',
    create: async () => withTimeoutSignal(await cockatiel()),
  },
};
