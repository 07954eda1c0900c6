// The task options that a server chooses for each request.
import { types } from 'node:util';
import type { TaskOptions } from 'spillway';
import { checkOptions, namesWithout, wrongType } from '../options/check.js';
import { TASK_OPTIONS } from '../options/task.js';

/** The task options that apply to a request. */
export type RequestOptions = Omit<TaskOptions, 'retry' | 'timeout' | 'signal'>;

/** Typed so that it cannot differ from what `RequestOptions` omits. */
const LEFT_OUT: Record<Exclude<keyof TaskOptions, keyof RequestOptions>, true> = {
  retry: true,
  timeout: true,
  signal: true,
};
const REQUEST_OPTIONS = namesWithout(TASK_OPTIONS, ...Object.keys(LEFT_OUT));

export function checkChosen(chosen: RequestOptions): RequestOptions {
  // It is refused below, and nobody will await it.
  if (types.isPromise(chosen)) chosen.catch(() => {});
  checkOptions('options(request)', chosen, REQUEST_OPTIONS);
  // A Promise holds no unknown option, so it would pass as an empty object.
  if ('then' in chosen) throw wrongType('options(request)', 'an object, not a Promise', chosen);
  return chosen;
}
