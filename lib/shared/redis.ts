import { Membership } from '../binding.js';
import { checkLimit, checkOptions, wrongNumber } from '../options/check.js';
import { checkName } from '../options/limits.js';
import { parseDeclaration, SHARED_OPTIONS } from '../options/shared.js';
import { LimitHandle } from './handle.js';
import { parseServers } from './redis-servers.js';
import { withoutSecrets } from './secrets.js';
import type { RedisLimit, RedisLimitOptions } from './types.js';

const OPTIONS = new Set([...SHARED_OPTIONS, 'url', 'sentinel', 'ca', 'tls', 'lease', 'fallbackConcurrency']);
const SHORTEST_LEASE = 100;
const LONGEST_LEASE = 86_400_000;

/**
 * One limit for every process that reaches this Redis or Valkey.
 * It keeps the process alive only while work waits on it.
 */
export function redisLimit(name: string, options: RedisLimitOptions): RedisLimit {
  checkName(name);
  checkOptions('options', withoutSecrets(options), OPTIONS);
  const declaration = parseDeclaration(options);
  const { lease = 10_000, fallbackConcurrency } = options;
  const fallback = checkLimit('fallbackConcurrency', fallbackConcurrency, 0);
  const servers = parseServers(options);
  if (typeof lease !== 'number' || !(lease >= SHORTEST_LEASE && lease <= LONGEST_LEASE)) {
    throw wrongNumber('lease', `a number of milliseconds from ${SHORTEST_LEASE} to ${LONGEST_LEASE}`, lease);
  }
  const redis = { servers, lease, fallback, unique: crypto.randomUUID() };
  const join = (wake: () => void): Membership => Membership.ofRedis(name, declaration, redis, wake);
  return new LimitHandle(name, declaration, options.perKey?.limitsFor, join);
}
