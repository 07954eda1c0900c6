import { now } from '../clock.js';
import { checkVerdict } from '../options/check.js';
import { Cause, type Commands } from '../protocol.js';
import type { AdaptiveOptions } from '../types.js';
import { notify } from '../warnings.js';

const REASONS: Record<Cause, string> = {
  [Cause.Headroom]: 'headroom',
  [Cause.Latency]: 'latency',
  [Cause.Overload]: 'overload',
  [Cause.Probe]: 'probe',
};

/** What an adaptive limit needs from JavaScript: the meaning of errors, and words for its moves. */
export class Adaptation {
  readonly options: AdaptiveOptions;

  static reasonOf(cause: Cause): string {
    return REASONS[cause];
  }

  constructor(commands: Commands, options: AdaptiveOptions) {
    this.options = options;
    commands.adapt({ min: options.min, max: options.max, epoch: Date.now() - now() });
  }

  /** Undefined if there is nobody to ask, or no answer. */
  isOverload(error: unknown): boolean | undefined {
    const { isOverload } = this.options;
    let verdict: boolean | undefined;
    if (isOverload === undefined) return verdict;
    notify('`adaptive.isOverload`', () => (verdict = checkVerdict('adaptive.isOverload', isOverload(error))), []);
    return verdict;
  }
}
