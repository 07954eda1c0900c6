import { checkVerdict } from '../../options/check.js';
import { exactPause } from '../../options/cooldown.js';
import type { RetryPolicy } from '../../options/retry.js';

export interface RetryPlan {
  wantsRetry: boolean;
  /** The pause that the error itself asks for. */
  after?: number | undefined;
  hookFailure?: { error: unknown };
}

/** Asks the user's hooks about a failed attempt. */
export function planRetry(retry: RetryPolicy, attempts: number, error: unknown): RetryPlan {
  try {
    const wantsRetry = attempts <= retry.retries && checkVerdict('retry.when', retry.when(error, attempts));
    const asksAfter = wantsRetry || retry.cooldown !== undefined;
    return { wantsRetry, after: asksAfter ? exactPause(retry.after?.(error)) : undefined };
  } catch (hookError) {
    return { wantsRetry: false, hookFailure: { error: hookError } };
  }
}
