// Each function here is the Pool method of the same meaning, on a private pool of `limit` slots.
import { map, mapSettled } from './batch/map.js';
import { callTask, checkTasks, type Form, parseWork, type Work } from './batch/work.js';
import type { Driver } from './core/driver.js';
import { takePrivatePool } from './core/private-pools.js';
import { STANDALONE_MAP_OPTIONS, STANDALONE_SETTLED_OPTIONS } from './options/batch.js';
import { checkLimit, rejected } from './options/check.js';
import { NO_TERMS } from './options/terms.js';
import type { Alone, BatchOptions, MapOptions, Mapper, Results, SettledResults, Source, Task } from './types.js';

const MAP: Form = { options: STANDALONE_MAP_OPTIONS, allowAsync: true };
const SETTLED: Form = { options: STANDALONE_SETTLED_OPTIONS, allowAsync: false };

function runStandalone<I, T>(
  collect: (driver: Driver, work: Work<I>) => Promise<T>,
  form: Form,
  items: Source<I>,
  limit: number,
  mapper: Mapper<I, unknown>,
  options: MapOptions<I> | undefined,
): Promise<T> {
  try {
    checkLimit('limit', limit, 1);
    const work = parseWork(form, NO_TERMS, items, mapper, options);
    return collect(takePrivatePool(limit), work);
  } catch (error) {
    return rejected(error);
  }
}

/** Maps with at most `limit` calls at once. Results are in input order, and the first failure rejects. */
export function mapLimit<I, R>(
  items: Source<I>,
  limit: number,
  mapper: Mapper<I, R>,
  options?: Alone<MapOptions<I>>,
): Promise<Awaited<R>[]> {
  return runStandalone(map<I, Awaited<R>>, MAP, items, limit, mapper, options);
}

/** `mapLimit` with one settled entry for each item, whatever fails. */
export function mapLimitSettled<I, R>(
  items: Iterable<I>,
  limit: number,
  mapper: Mapper<I, R>,
  options?: Alone<BatchOptions<I>>,
): Promise<PromiseSettledResult<Awaited<R>>[]> {
  return runStandalone(mapSettled<I, Awaited<R>>, SETTLED, items, limit, mapper, options);
}

/** `mapLimit` over task functions, keeping each one's type. */
export async function runTasksWithLimit<const T extends readonly Task<unknown>[]>(
  tasks: T,
  limit: number,
  options?: Alone<MapOptions>,
): Promise<Results<T>> {
  return (await mapLimit(checkTasks(tasks), limit, callTask, options)) as Results<T>;
}

/** `mapLimitSettled` over task functions, keeping each one's type. */
export async function runTasksWithLimitSettled<const T extends readonly Task<unknown>[]>(
  tasks: T,
  limit: number,
  options?: Alone<BatchOptions>,
): Promise<SettledResults<T>> {
  return (await mapLimitSettled(checkTasks(tasks), limit, callTask, options)) as SettledResults<T>;
}
