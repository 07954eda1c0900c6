// Checks of single values. Every message names the option, what was expected and what came.
import { inspect, types } from 'node:util';

export function describe(value: unknown): string {
  return inspect(value, { depth: 0, maxArrayLength: 3, maxStringLength: 60, breakLength: Infinity });
}

export function wrongType(name: string, expected: string, value: unknown): TypeError {
  return new TypeError(`Expected \`${name}\` to be ${expected}, got ${describe(value)}`);
}

/** A RangeError for a number, and a TypeError for anything else. */
export function wrongNumber(name: string, expected: string, value: unknown): Error {
  const error = wrongType(name, expected, value);
  return typeof value === 'number' ? new RangeError(error.message) : error;
}

export function checkLimit(name: string, value: unknown, least: number): number {
  if (typeof value === 'number' && value >= least && (Number.isInteger(value) || value === Infinity)) return value;
  throw wrongNumber(name, `a whole number from ${least}, or Infinity`, value);
}

export function checkCount(name: string, value: unknown): number {
  if (Number.isSafeInteger(value) && (value as number) >= 1) return value as number;
  throw wrongNumber(name, 'a whole number from 1', value);
}

export function checkDuration(name: string, value: unknown): number {
  if (typeof value === 'number' && value >= 0) return value;
  throw wrongNumber(name, 'a number of milliseconds from 0, or Infinity', value);
}

export function checkTimeout(name: string, value: unknown): number {
  if (typeof value === 'number' && value > 0) return value;
  throw wrongNumber(name, 'a number of milliseconds above 0, or Infinity', value);
}

export function checkInterval(name: string, value: unknown): number {
  if (typeof value === 'number' && value > 0 && value < Infinity) return value;
  throw wrongNumber(name, 'a finite number of milliseconds above 0', value);
}

export function checkFinite(name: string, value: unknown, least = -Infinity): number {
  if (typeof value === 'number' && Number.isFinite(value) && value >= least) return value;
  throw wrongNumber(name, least === -Infinity ? 'a finite number' : `a finite number from ${least}`, value);
}

export function checkBoolean(name: string, value: unknown): boolean {
  if (typeof value === 'boolean') return value;
  throw wrongType(name, 'true or false', value);
}

export function checkString(name: string, value: unknown): string {
  if (typeof value === 'string') return value;
  throw wrongType(name, 'a string', value);
}

/** Returns what `choices` holds for the value. */
export function checkChoice<T>(name: string, value: unknown, choices: Readonly<Record<string, T>>): T {
  if (typeof value === 'string' && Object.hasOwn(choices, value)) return choices[value] as T;
  throw wrongType(name, `one of ${Object.keys(choices).map(describe).join(', ')}`, value);
}

export function checkHook<F>(name: string, value: F | undefined): F | undefined {
  if (value === undefined || typeof value === 'function') return value;
  throw wrongType(name, 'a function', value);
}

/** For what a hook has returned. Nobody will await a Promise, so its rejection must not escape. */
export function checkNotAsync<T>(name: string, expected: string, result: T): T {
  if (!types.isPromise(result)) return result;
  result.catch(() => {});
  throw new TypeError(`Expected \`${name}\` to return ${expected}, got a Promise`);
}

/** A Promise is truthy, so an async hook would mean yes whatever it said. */
export function checkVerdict(name: string, verdict: unknown): boolean {
  return Boolean(checkNotAsync(name, 'true or false', verdict));
}

export function checkTask(name: string, value: unknown): void {
  if (typeof value === 'function') return;
  if (typeof (value as Partial<PromiseLike<unknown>> | null | undefined)?.then !== 'function') {
    throw wrongType(name, 'a function', value);
  }
  throw new TypeError(
    `Expected \`${name}\` to be a function, got a Promise. A Promise has already started, so no limit can hold it ` +
      'back. Pass `() => fetch(url)` in place of `fetch(url)`.',
  );
}

/** By shape, because test environments bring an AbortSignal of their own. */
export function checkSignal(value: unknown): AbortSignal | undefined {
  const signal = value as Partial<AbortSignal> | null | undefined;
  if (signal === undefined) return undefined;
  if (typeof signal?.aborted === 'boolean' && typeof signal.addEventListener === 'function')
    return value as AbortSignal;
  throw wrongType('signal', 'an AbortSignal', value);
}

/** A Map or an array is none, since its entries would be passed over in silence. */
export function isRecord(value: unknown): value is object {
  return typeof value === 'object' && value !== null && !(Symbol.iterator in value);
}

/** A misspelt option would otherwise turn a bound off in silence. */
export function checkOptions(name: string, value: unknown, known: ReadonlySet<string>): void {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) throw wrongType(name, 'an object', value);
  for (const key in value) {
    if (!known.has(key) && (value as Record<string, unknown>)[key] !== undefined) {
      throw new TypeError(`Expected \`${name}\` to hold only ${[...known].join(', ')}, got unknown option \`${key}\``);
    }
  }
}

export function namesWithout(names: ReadonlySet<string>, ...leftOut: string[]): ReadonlySet<string> {
  return new Set([...names].filter((name) => !leftOut.includes(name)));
}

/** For methods that return a Promise, and so reject on bad arguments. */
export function rejected(error: unknown): Promise<never> {
  return Promise.reject(error);
}
