import { now } from '../clock.js';
import { checkVerdict } from '../options/check.js';
import { exactPause, type RetryPolicy } from '../options/retry.js';
import type { Driver } from './driver.js';
import type { Run } from './run.js';

interface RetryPlan {
  wantsRetry: boolean;
  /** The one that the error itself asks for. */
  pause?: number | undefined;
  hookFailure?: { error: unknown };
}

/** Asks the user's hooks about a failed attempt, and begins the cooldown that they ask for. */
export function planRetry(driver: Driver, retry: RetryPolicy, { attempts, key }: Run, error: unknown): RetryPlan {
  let wantsRetry = attempts <= retry.retries;
  let pause: number | undefined;
  try {
    wantsRetry &&= checkVerdict('retry.when', retry.when(error, attempts));
    if (wantsRetry || retry.cooldown !== undefined) pause = exactPause(retry.after?.(error));
  } catch (hookError) {
    return { wantsRetry: false, hookFailure: { error: hookError } };
  }
  const cooldown = retry.cooldown === 'key' && key === undefined ? undefined : retry.cooldown;
  if (cooldown !== undefined && pause !== undefined && pause < Infinity) {
    if (cooldown === 'shared') driver.shared?.coolDownAll(pause);
    // The cooldown and the pause count from one reading of the clock, so that they end together.
    driver.coolDown(pause, cooldown === 'key' ? key : undefined);
  } else if (wantsRetry) {
    driver.send.clock(now());
  }
  return { wantsRetry, pause };
}
