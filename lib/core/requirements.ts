// What a task's terms need of its pool: quotas for its cost, and `perKey` or `shared` for a cooldown.
import { wrongType } from '../options/check.js';
import type { Terms } from '../options/terms.js';
import type { Cost } from '../types.js';
import type { Driver } from './driver.js';
import { NO_KEY } from './keys.js';

/** `hasKeys` is for a batch that has a `key` function. */
export function checkRequirements(driver: Driver, { cost, key, retry }: Terms, hasKeys = false): void {
  if (retry?.cooldown === 'key') requireKeys(driver, "`retry.cooldown` is 'key'");
  if (retry?.cooldown === 'shared' && driver.shared === undefined) {
    throw wrongType('shared', "set on the pool, since `retry.cooldown` is 'shared'", undefined);
  }
  if (cost === undefined) return;
  // A key's own quotas are known only once it has been asked for.
  const mayDeclareMore = driver.keys?.asksForLimits === true && (hasKeys || key !== undefined);
  if (!mayDeclareMore) driver.quotaNames().check(cost);
}

export function requireKeys(driver: Driver, since: string): void {
  if (!driver.limitsKeys) throw wrongType('perKey', `set on the pool, since ${since}`, undefined);
}

/** For a task of this cost. It throws what `limitsFor` throws, or if the cost names an unknown quota. */
export function retainKey(driver: Driver, key: string | undefined, cost: Cost | undefined): number {
  const keyId = driver.keys?.retain(key) ?? NO_KEY;
  try {
    if (cost !== undefined) driver.quotaNames().check(cost);
  } catch (error) {
    driver.keys?.release(keyId);
    throw error;
  }
  return keyId;
}
