// Drills whose trouble is that the dependency is dead.
import { drill } from '../drills.mjs';

/** Not a divisor of the outage, or every breaker would probe just as the dependency returns. */
export const OPEN_FOR = 900;

export const outageDrills = {
  'dead-fails': drill('The dependency fails every call at once', { outage: 'fails' }),
  'dead-hangs': drill('The dependency hangs, and a call heeds its signal', { outage: 'hangs' }),
  'dead-ignores': drill('The dependency hangs, and a call ignores its signal', { outage: 'ignores' }),
  'dead-loses': drill('The same, and a call that hung never ends', { outage: 'loses' }),
};
