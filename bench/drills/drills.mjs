// Each drill is a calm, then one kind of trouble, then a calm again. Times are in ms, and rates in calls a second.
export const SLOTS = 10;
export const PLACES = 50;
export const PATIENCE = 200;
export const TARGET = 0.95;
export const SHARED_TARGET = 0.9;

export const TROUBLE = { from: 1000, to: 5000 };
/** The first second of trouble is warm-up: a queue that is still filling flatters every limiter. */
export const COUNTED = { from: 2000, to: TROUBLE.to };
export const LAST_ARRIVAL = 8000;

/** 80% of what the downstream can take. */
export const CALM = { rate: 400, floodRate: 0, workers: 10, callMs: 20 };

export const drill = (title, trouble, resends = 0) => ({ title, trouble: { ...CALM, ...trouble }, resends });

export const drills = {
  surge: drill('Arrivals rise to 160% of capacity', { rate: 800 }),
  slow: drill('The downstream becomes three times slower', { callMs: 60 }),
  halved: drill('The downstream loses half its throughput', { workers: 5 }),
  resend: drill('Throughput halves, and callers resend three times', { workers: 5 }, 3),
  flood: drill('Low-priority calls flood in', { floodRate: 1200 }),
};

/** Each of the `replicas` has a pool with `slots`, enough to use the whole of the shared `limit` alone. */
const fleet = (replicas) => ({ replicas, slots: SLOTS, limit: { concurrency: SLOTS } });

export const sharedDrills = {
  'shared-slow': {
    ...drills.slow,
    ...fleet(4),
    title: '4 replicas share the slots, and the downstream becomes three times slower',
  },
  'shared-surge': {
    ...drills.surge,
    ...fleet(20),
    title: '20 replicas share the slots, and arrivals rise to 160% of capacity',
  },
  // The downstream has workers to spare, so that the rate is the only limit that is reached.
  'shared-rate': {
    ...drill('Arrivals at one pool rise to 160% of a shared rate', { rate: 800, workers: 100 }),
    replicas: 1,
    slots: 100,
    limit: { concurrency: 100, rate: { limit: 50, interval: 100 } },
  },
};

export const isDuring = ({ from, to }, time) => time >= from && time < to;
export const conditionsAt = ({ trouble }, time) => (isDuring(TROUBLE, time) ? trouble : CALM);
