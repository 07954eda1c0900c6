import type { Core } from '../core/core.js';
import { checkRequirements } from '../core/requirements.js';
import { parsePlan, type Plan } from '../options/batch.js';
import { checkTask, wrongType } from '../options/check.js';
import type { CheckedOptions } from '../options/task.js';
import type { Mapper, MapOptions, Source, StreamOptions, Task, TaskContext } from '../types.js';
import { Reader, sizeOf } from './reader.js';

/** What a batch is given, checked. */
export interface Work<I> {
  readonly reader: Reader<I>;
  readonly mapper: Mapper<I, unknown>;
  readonly plan: Plan;
  /** The size of the source as it was given, if it is a collection, which loses nothing by being read. */
  readonly size: number | undefined;
}

/** How one of the batch methods reads its arguments. */
export interface Form {
  readonly options: ReadonlySet<string>;
  readonly allowAsync: boolean;
}

export function parseWork<I>(
  form: Form,
  defaults: CheckedOptions,
  items: Source<I>,
  mapper: Mapper<I, unknown>,
  options: (MapOptions<I> & StreamOptions<I>) | undefined,
  core?: Core,
): Work<I> {
  checkTask('mapper', mapper);
  const plan = parsePlan(options, defaults, form.options);
  if (core !== undefined) checkRequirements(core, plan.options, plan.keyOf !== undefined);
  // Whatever may call the user's code for an item can fail that item alone.
  const asksForKey = plan.options.key !== undefined && core?.keys?.haveUpdates === true;
  const oneByOne = asksForKey || (plan.weightOf ?? plan.keyOf ?? plan.costOf) !== undefined;
  const size = sizeOf(items);
  // Last, so that bad arguments leave the source untouched.
  const reader = new Reader(items, { allowAsync: form.allowAsync, oneByOne });
  return { plan, mapper, reader, size };
}

/** Checks them all before any starts. */
export function checkTasks(tasks: readonly Task<unknown>[]): readonly Task<unknown>[] {
  if (!Array.isArray(tasks)) throw wrongType('tasks', 'an array of functions', tasks);
  const wrong = tasks.findIndex((task) => typeof task !== 'function');
  if (wrong >= 0) checkTask(`tasks[${wrong}]`, tasks[wrong]);
  return tasks;
}

export function callTask(task: Task<unknown>, _index: number, context: TaskContext): unknown {
  return task(context);
}
