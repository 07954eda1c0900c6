// Drills in which a server's own event loop is what runs out. `load` is a share of its measured capacity.
export const HANDLER_MS = 4;
export const BUSY_TARGET = 0.75;
export const MOST_REFUSED = 0.01;

/** The first second is warm-up: a backlog takes time to build, and a guard to notice it. */
export const COUNTED = { from: 1000, to: 5000 };

export const busyDrills = {
  'busy-surge': { title: 'Requests come at 160% of what the event loop can compute', load: 1.6 },
  'busy-half': { title: 'Requests come at 50%', load: 0.5 },
  'busy-immediates': {
    title: 'The same, beside an endless chain of setImmediate',
    load: 0.5,
    background: 'immediates',
  },
  'busy-batch': {
    title: 'The same, beside an endless batch of tiny tasks in the same pool',
    load: 0.5,
    background: 'batch',
    onlyFor: ['spillway'],
  },
};
