import { Adviser } from '../core/bridge/questions.js';
import { checkTask } from '../options/check.js';
import type { Task } from '../types.js';
import { notify } from '../warnings.js';
import { DEFAULTS } from './defaults.js';
import { parseTuneOptions } from './options.js';
import { recommend } from './recommend.js';
import { Trial } from './trial.js';
import type { Advice, TuneOptions, TuneStep } from './types.js';

const MOST_REFINEMENTS = 4;

/** Calls `task` over and over at each limit, stopping before it hurts the downstream, and recommends one. */
export async function tune(task: Task<unknown>, options: TuneOptions = {}): Promise<Advice & { steps: TuneStep[] }> {
  checkTask('task', task);
  const { limits, duration, timeout, signal, onStep, maxWait, maxErrorRatio } = parseTuneOptions(options);
  const adviser = new Adviser(maxErrorRatio);
  const steps: TuneStep[] = [];
  async function measure(concurrency: number) {
    const result = await new Trial({ task, concurrency, duration, timeout, signal, adviser }).run();
    steps.push(result.step);
    steps.sort((a, b) => a.concurrency - b.concurrency);
    if (onStep !== undefined) notify('onStep', onStep, [{ ...result.step }]);
    return result;
  }

  for (const concurrency of limits ?? DEFAULTS.limits) {
    const { ended, failed } = await measure(concurrency);
    if (adviser.isHarmful(steps, ended, failed) || (limits === undefined && adviser.isPastKnee(steps))) break;
  }
  for (let left = limits === undefined ? MOST_REFINEMENTS : 0; left > 0; left--) {
    const concurrency = adviser.refinement(steps);
    // With no success even there, the downstream has broken and is best left alone.
    if (concurrency === undefined || (await measure(concurrency)).step.throughput === 0) break;
  }
  return { ...recommend(steps, { maxWait, maxErrorRatio }), steps };
}
