import { isRefusal } from '../errors.js';
import type { BreakerPolicy } from '../options/breaker.js';
import { checkVerdict } from '../options/check.js';
import { notify } from '../warnings.js';

/** For the breaker. Undefined if the error says nothing of the dependency. It is a failure if the hook throws. */
export function diagnose({ isFailure }: BreakerPolicy, error: unknown): boolean | undefined {
  let verdict: boolean | undefined = true;
  const judge = (): void => {
    if (isFailure !== undefined) verdict = checkVerdict('breaker.isFailure', isFailure(error));
    else if (isRefusal(error)) verdict = undefined;
  };
  notify('`breaker.isFailure`', judge, []);
  return verdict;
}
