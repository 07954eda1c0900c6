import { Adviser } from '../core/bridge/questions.js';
import { parseAdviceOptions, parseSteps } from './options.js';
import type { Advice, AdviceOptions, TuneStep } from './types.js';

/** The step past which more slots buy more latency and errors than throughput. */
export function recommend(steps: readonly TuneStep[], options: AdviceOptions = {}): Advice {
  const { maxWait, maxErrorRatio } = parseAdviceOptions(options);
  return new Adviser(maxErrorRatio).recommend(parseSteps(steps), maxWait);
}
