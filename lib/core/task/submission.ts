import type { AsyncResource } from 'node:async_hooks';
import { now } from '../../clock.js';
import type { CheckedOptions } from '../../options/task.js';
import type { Outcome, Rejection } from '../../protocol.js';
import { NO_ID } from '../bridge/entries.js';
import type { Core } from '../core.js';

/** One task or one batch, as its caller gave it. As an AsyncResource it carries that caller's context. */
export interface Submission extends AsyncResource {
  readonly core: Core;
  readonly options: CheckedOptions;
}

export function kindOf({ core, options }: Submission): number {
  return core.kinds.id(options.kind);
}

/** Accounts for a task that the scheduler does not know as one. */
export function count(
  submission: Submission,
  key: string | undefined,
  outcome: Outcome,
  error: unknown,
  rejection?: Rejection,
): void {
  const { core, options } = submission;
  if (!core.settings.isPrivate) core.bridge.send.count(now(), kindOf(submission), outcome);
  core.observer?.turnedAway(options, key, outcome, error, rejection);
}

/** Gives a task that waits, or a batch, another priority. Returns whether it had anything left to move. */
export function changePriority(
  submission: { readonly core: Core; options: CheckedOptions },
  id: number,
  isBatch: boolean,
  priority: number,
): boolean {
  if (id === NO_ID) return false;
  const { core, options } = submission;
  // First, since the move may start a task, whose run takes these options.
  submission.options = { ...options, priority };
  core.bridge.send.setPriority(now(), id, isBatch, priority);
  if (core.bridge.affected === 0) submission.options = options;
  return core.bridge.affected > 0;
}
