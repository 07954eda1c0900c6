import { writeSync } from 'node:fs';
import { inspect } from 'node:util';

let place = '';

/** What a failure will name, so that it can be played again. */
export function setPlace(description) {
  place = description;
}

/** Exits instead of throwing: the pool would take an error for the result of a task or a hook. */
export function fail(message, details) {
  Error.stackTraceLimit = 20;
  const report = new Error(`FAILED at ${place}: ${message}`, details === undefined ? {} : { cause: details });
  writeSync(2, `${inspect(report, { depth: 7 })}\n`);
  process.exit(1);
}
