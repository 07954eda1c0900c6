import { Membership } from '../binding.js';
import { checkOptions } from '../options/check.js';
import { checkName } from '../options/limits.js';
import { parseDeclaration, SHARED_OPTIONS } from '../options/shared.js';
import { LimitHandle } from './handle.js';
import type { SharedLimit, SharedLimitOptions } from './types.js';

/** One limit for every pool in every worker thread of this process. */
export function processLimit(name: string, options: SharedLimitOptions): SharedLimit {
  checkName(name);
  checkOptions('options', options, SHARED_OPTIONS);
  const declaration = parseDeclaration(options);
  return new LimitHandle(name, declaration, options.perKey?.limitsFor, (wake) =>
    Membership.ofProcess(name, declaration, wake),
  );
}
