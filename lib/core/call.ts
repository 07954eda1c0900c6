import type { Callee, Generation } from '../internal.js';
import type { PoolError } from '../errors.js';
import { checkTask, rejected } from '../options/check.js';
import type { Run } from './run.js';
import { TaskJob } from './task.js';
import { afterTurn, wasTurnOverdue } from './turns.js';

/** A task that is called, answered and cleared as p-limit would do it. */
export class CallJob extends TaskJob {
  declare args: unknown[];
  /** Until it is called. After that, a CLEARED error would be the function's own. */
  declare generation: Generation | undefined;

  /** Always a Promise, so that calls are answered in the order in which they end, however they end. */
  override invoke(): unknown {
    const fn = this.task as Callee;
    this.generation = undefined;
    try {
      checkTask('fn', fn);
      return Promise.resolve(fn(...this.args));
    } catch (error) {
      return rejected(error);
    }
  }

  /** The next waiter is called before this caller hears. So if the flush has to await a turn, so does the answer. */
  override settle(run: Run, fulfilled: boolean, value: unknown): void {
    if (wasTurnOverdue()) return afterTurn(() => super.settle(run, fulfilled, value));
    this.driver.hurry();
    super.settle(run, fulfilled, value);
  }

  protected override answer(fulfilled: boolean, value: unknown): void {
    const { generation } = this;
    if (!generation?.cleared || (value as PoolError).code !== 'CLEARED') super.answer(fulfilled, value);
    else if (generation.reason !== undefined) super.answer(false, generation.reason);
  }
}
