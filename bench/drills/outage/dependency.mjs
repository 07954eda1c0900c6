import { createDownstream } from '../downstream.mjs';
import { TROUBLE } from '../drills.mjs';

function hang(ms, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => {
      clearTimeout(timer);
      reject(signal.reason);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener('abort', abort);
      resolve();
    }, Math.ceil(ms));
    signal?.addEventListener('abort', abort, { once: true });
  });
}

/** What becomes of a call. One that outlasts the outage is then served as any other. */
const outages = {
  fails: () => Promise.reject(new Error('The dependency is down')),
  hangs: hang,
  ignores: (ms) => hang(ms),
  loses: () => new Promise(() => {}),
};

/** The downstream, dead for as long as a call's conditions name an `outage`. */
export function createDependency() {
  const serve = createDownstream();
  const dependency = {
    callsWhileDead: 0,
    async call(conditions, { time, context } = {}) {
      if (conditions.outage !== undefined) {
        dependency.callsWhileDead++;
        await outages[conditions.outage](TROUBLE.to - time, context.signal);
      }
      return serve(conditions);
    },
  };
  return dependency;
}
