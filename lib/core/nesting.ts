// Finds, by async context, the attempt that a submission comes from.
import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';
import type { Context } from './context.js';
import type { Driver } from './driver.js';
import type { Run } from './run.js';

/** An attempt that some code runs within. */
export interface Parent {
  readonly driver: Driver;
  readonly run: Run;
  readonly context: Context;
}

/** It holds the nearest attempt of each pool. All share one, since before Node 24 each one used slows every promise. */
let storage: AsyncLocalStorage<readonly Parent[]> | undefined;

export function runWithin<T>(parent: Parent, work: () => T): T {
  const parents = (storage ??= new AsyncLocalStorage());
  const others = parents.getStore()?.filter((outer) => outer.driver !== parent.driver && isRunning(outer)) ?? [];
  // Before Node 24, `run` puts the store on the current resource, where the job's hooks and listeners would find it.
  return new AsyncResource('spillway.parent').runInAsyncScope(() => parents.run([parent, ...others], work));
}

export function findParent(driver: Driver): Parent | undefined {
  return storage?.getStore()?.find((parent) => parent.driver === driver && isRunning(parent));
}

/** Until its function has settled, even if its caller has had an answer. */
export function isRunning({ run, context }: Parent): boolean {
  return run.isCalling(context);
}
