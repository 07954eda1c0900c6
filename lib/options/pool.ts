import { Order, Overflow, type Settings as SchedulerSettings } from '../protocol.js';
import type { AdaptiveOptions, PoolOptions, Quotas, Rate } from '../types.js';
import { checkWithinBounds, parseAdaptive } from './adaptive.js';
import { type BreakerPolicy, parseBreaker } from './breaker.js';
import {
  checkBoolean,
  checkChoice,
  checkDuration,
  checkFinite,
  checkOptions,
  checkString,
  checkTimeout,
} from './check.js';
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
  /** It has keys only for the sake of its shared limit. */
  readonly onlyNamesKeys?: boolean;
  readonly adaptive?: AdaptiveOptions | undefined;
  readonly breaker?: BreakerPolicy | undefined;
  readonly totalTimeout: number;
  readonly maxEventLoopBusy: number;
  readonly isReentrant: boolean;
}

const NAMES = new Set([
  ...['concurrency', 'maxQueue', 'name', 'overflow', 'order', 'abortGrace', 'maxWait', 'timeout', 'retry'],
  ...['retryBudget', 'rate', 'quotas', 'perKey', 'shared', 'adaptive'],
  ...['totalTimeout', 'breaker', 'reentrant', 'maxEventLoopBusy'],
]);
const BUDGET_NAMES = new Set(['ratio', 'minPerSecond']);
const OVERFLOWS = { reject: Overflow.Reject, 'drop-lowest': Overflow.DropLowest, 'drop-oldest': Overflow.DropOldest };
const ORDERS = { fifo: Order.Fifo, 'adaptive-lifo': Order.AdaptiveLifo };
const ABORT_GRACE = 30_000;

export function parseSettings(options: PoolOptions): Settings {
  checkOptions('options', options, NAMES);
  const { name = 'pool', abortGrace = ABORT_GRACE, reentrant = false } = options;
  const { totalTimeout = Infinity, maxEventLoopBusy = Infinity } = options;
  // Where callers give up, the oldest waiter is the one least worth serving.
  const isTimed = checkTimeout('totalTimeout', totalTimeout) < Infinity;
  const { overflow = isTimed ? 'drop-oldest' : 'reject', order = isTimed ? 'adaptive-lifo' : 'fifo' } = options;
  const breaker = parseBreaker(options.breaker);
  const adaptive = parseAdaptive(options.adaptive);
  // Any member may give a shared limit `perKey` at any time, and it must then know what runs.
  const needsKeys = breaker?.isPerKey === true || options.shared !== undefined;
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
    perKey: parseKeyPolicy(options.perKey === undefined && needsKeys ? {} : options.perKey),
    onlyNamesKeys: options.perKey === undefined && breaker?.isPerKey !== true,
    retryBudget: parseBudget(options),
    keepsStats: true,
    adaptive,
    breaker,
    totalTimeout,
    maxEventLoopBusy: checkTimeout('maxEventLoopBusy', maxEventLoopBusy),
    isReentrant: checkBoolean('reentrant', reentrant),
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
    totalTimeout: Infinity,
    maxEventLoopBusy: Infinity,
    isReentrant: false,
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
