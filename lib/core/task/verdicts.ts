// What a task's error says of the downstream, as the user's hooks see it.
import { isBadCharge, isRefusal } from '../../errors.js';
import type { BreakerPolicy } from '../../options/breaker.js';
import { checkVerdict } from '../../options/check.js';
import type { AdaptiveOptions, TaskContext } from '../../types.js';
import { notify } from '../../warnings.js';

const excuses = new WeakMap<TaskContext, () => boolean>();

/** If the attempt fails or runs out of time while `applies`, that says nothing of the dependency. */
export function excuse(context: TaskContext, applies: () => boolean): void {
  excuses.set(context, applies);
}

export function isExcused(context: TaskContext | undefined): boolean {
  return context !== undefined && excuses.get(context)?.() === true;
}

/** For the breaker. Undefined if the error says nothing of the dependency. It is a failure if the hook throws. */
export function judgeFailure({ isFailure }: BreakerPolicy, error: unknown): boolean | undefined {
  let verdict: boolean | undefined = true;
  const judge = (): void => {
    if (isFailure !== undefined) verdict = checkVerdict('breaker.isFailure', isFailure(error));
    else verdict = isRefusal(error) || isBadCharge(error) ? undefined : !isClientError(error);
  };
  notify('`breaker.isFailure`', judge, []);
  return verdict;
}

/** For the adaptive limit. Undefined if it is not known, and the limit has to tell from how errors follow the load. */
export function judgeOverload({ isOverload }: AdaptiveOptions, error: unknown): boolean | undefined {
  // Not a `let` without a value, whose assignments in a closure one of webpack's minifiers turns into a syntax error.
  const found: { verdict?: boolean } = {};
  const judge = (): void => {
    if (isOverload !== undefined) found.verdict = checkVerdict('adaptive.isOverload', isOverload(error));
    else if (isBadCharge(error) || isClientError(error)) found.verdict = false;
  };
  notify('`adaptive.isOverload`', judge, []);
  return found.verdict;
}

/** Whether the dependency has answered that the request was wrong. 408 and 429 say that it is slow or busy instead. */
function isClientError(error: unknown): boolean {
  const { status, statusCode } = (error ?? {}) as { status?: unknown; statusCode?: unknown };
  const code = typeof status === 'number' ? status : statusCode;
  return typeof code === 'number' && code >= 400 && code < 500 && code !== 408 && code !== 429;
}
