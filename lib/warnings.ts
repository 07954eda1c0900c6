import type { EventEmitter } from 'node:events';
import { inspect, types } from 'node:util';

export function warn(code: string, message: string, detail?: string): void {
  process.emitWarning(message, { type: 'SpillwayWarning', code, detail });
}

/** Calls a function that only watches. Whatever it throws or rejects with harms no task. */
export function notify<A extends unknown[]>(
  name: string,
  watcher: (...args: A) => unknown,
  args: A,
  receiver?: unknown,
): void {
  try {
    const result = watcher.apply(receiver, args);
    if (types.isPromise(result)) result.catch((error: unknown) => warnThrew(name, error));
  } catch (error) {
    warnThrew(name, error);
  }
}

/** Unlike the emitter's own `emit`, it goes on past a listener that throws. */
export function emitSafely(emitter: EventEmitter, event: string, ...args: unknown[]): void {
  for (const listener of emitter.rawListeners(event)) {
    notify(`A '${event}' listener`, listener as (...args: unknown[]) => unknown, args, emitter);
  }
}

export function warnThrew(name: string, error: unknown): void {
  let detail = 'a value that cannot be shown';
  try {
    detail = inspect(error);
  } catch {
    // Its getters are the user's code too.
  }
  warn('SPILLWAY_HOOK_THREW', `${name} threw ${detail.split('\n', 1)[0]}`, detail);
}
