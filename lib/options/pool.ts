import { Order, Overflow, type Settings as SchedulerSettings } from '../protocol.js';
import type { AdaptiveOptions, PoolOptions, Quotas, Rate } from '../types.js';
import { checkWithinBounds, parseAdaptive } from './adaptive.js';
import { checkChoice, checkDuration, checkFinite, checkOptions, checkString } from './check.js';
import { type KeyPolicy, parseKeyPolicy } from './keys.js';
import { checkConcurrency, checkMaxQueue, checkRate } from './limits.js';
import { checkQuotas } from './quotas.js';
import { NO_TERMS, parseTerms, type Terms } from './terms.js';

/** A pool's options, checked, with their defaults filled in. */
export interface Settings extends Omit<SchedulerSettings, 'perKey' | 'isFair'> {
  readonly name: string;
  readonly defaults: Terms;
  readonly rate?: Rate | undefined;
  readonly quotas?: Quotas | undefined;
  readonly perKey?: KeyPolicy | undefined;
  readonly adaptive?: AdaptiveOptions | undefined;
}

const NAMES = new Set([
  ...['concurrency', 'maxQueue', 'name', 'overflow', 'order', 'abortGrace', 'maxWait', 'timeout', 'retry'],
  ...['retryBudget', 'rate', 'quotas', 'perKey', 'shared', 'adaptive'],
]);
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
    quotas: checkQuotas('quotas', options.quotas),
    perKey: parseKeyPolicy(options.perKey),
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
    retryBudget: undefined,
    keepsStats: false,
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
