// In each load, `caller(id)` gives a function that draws that caller's next task. The seeds are fixed.
import { seededRandom } from '../../../__test__/support/random.mjs';

export const PROCESSES = 3;
export const TENANTS = 1000;
export const SLOTS_EACH = 2;

export const tenantNames = Array.from({ length: TENANTS }, (_, index) => `tenant-${index}`);

export const loads = {
  // With as many callers in each process as a tenant has slots, at least two processes always wait for that tenant.
  full: {
    callers: TENANTS * SLOTS_EACH,
    taskMs: 500,
    caller(id) {
      const { below } = seededRandom(`full-${id}`);
      return () => ({ tenant: tenantNames[id % TENANTS], ms: this.taskMs / 2 + below(this.taskMs + 1) });
    },
  },

  skewed: {
    callers: 100,
    taskMs: 20,
    hot: { tenants: 10, odds: 3 },
    caller(id) {
      const { below, oneIn } = seededRandom(`skewed-${id}`);
      return () => ({ tenant: tenantNames[below(oneIn(this.hot.odds) ? this.hot.tenants : TENANTS)], ms: this.taskMs });
    },
  },
};
