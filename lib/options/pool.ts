import { Order, Overflow, type Settings as SchedulerSettings } from '../protocol.js';
import type { AdaptiveOptions, PoolOptions, Rate } from '../types.js';
import { checkWithinBounds, parseAdaptive } from './adaptive.js';
import { checkChoice, checkDuration, checkFinite, checkLimit, checkOptions, checkString } from './check.js';
import { checkConcurrency, checkMaxQueue, checkRate } from './limits.js';
import { NO_TERMS, parseTerms, type Terms } from './terms.js';

/** A pool's options, checked, with their defaults filled in. */
export interface Settings extends SchedulerSettings {
  readonly name: string;
  readonly defaults: Terms;
  readonly rate?: Rate | undefined;
  readonly adaptive?: AdaptiveOptions | undefined;
}

const NAMES = new Set([
  ...['concurrency', 'maxQueue', 'name', 'overflow', 'order', 'abortGrace', 'maxWait', 'timeout', 'retry'],
  ...['retryBudget', 'rate', 'perKey', 'shared', 'adaptive'],
]);
const PER_KEY_NAMES = new Set(['concurrency', 'maxQueue']);
const BUDGET_NAMES = new Set(['ratio', 'minPerSecond']);
const OVERFLOWS = { reject: Overflow.Reject, 'drop-lowest': Overflow.DropLowest, 'drop-oldest': Overflow.DropOldest };
const ORDERS = { fifo: Order.Fifo, 'adaptive-lifo': Order.AdaptiveLifo };
const ABORT_GRACE = 30_000;

export function parseSettings(options: PoolOptions): Settings {
  checkOptions('options', options, NAMES);
  const { name = 'pool', overflow = 'reject', order = 'fifo', abortGrace = ABORT_GRACE } = options;
  const adaptive = parseAdaptive(options.adaptive);
  return {
    name: checkString('name', name),
    concurrency: checkWithinBounds(checkConcurrency(options.concurrency), adaptive),
    maxQueue: checkMaxQueue(options.maxQueue),
    overflow: checkChoice('overflow', overflow, OVERFLOWS),
    order: checkChoice('order', order, ORDERS),
    abortGrace: checkDuration('abortGrace', abortGrace),
    defaults: parseTerms(options, NO_TERMS, NAMES),
    rate: checkRate(options.rate),
    perKey: parsePerKey(options),
    retryBudget: parseBudget(options),
    keepsStats: true,
    adaptive,
  };
}

export function privateSettings(limit: number): Settings {
  return {
    name: 'pool',
    concurrency: limit,
    maxQueue: Infinity,
    overflow: Overflow.Reject,
    order: Order.Fifo,
    abortGrace: ABORT_GRACE,
    defaults: NO_TERMS,
    perKey: undefined,
    retryBudget: undefined,
    keepsStats: false,
  };
}

function parsePerKey({ perKey }: PoolOptions): Settings['perKey'] {
  if (perKey === undefined) return undefined;
  checkOptions('perKey', perKey, PER_KEY_NAMES);
  const { concurrency, maxQueue = Infinity } = perKey;
  return {
    concurrency: checkLimit('perKey.concurrency', concurrency, 1),
    maxQueue: checkLimit('perKey.maxQueue', maxQueue, 0),
  };
}

function parseBudget({ retryBudget }: PoolOptions): Settings['retryBudget'] {
  if (retryBudget === undefined) return undefined;
  checkOptions('retryBudget', retryBudget, BUDGET_NAMES);
  const { ratio, minPerSecond = 10 } = retryBudget;
  return {
    ratio: checkFinite('retryBudget.ratio', ratio, 0),
    minPerSecond: checkFinite('retryBudget.minPerSecond', minPerSecond, 0),
  };
}
