// What a response's headers say of the server's limits. Nonsense says nothing.
import type { Cost } from 'spillway';
import { exactPause } from '../options/cooldown.js';
import type { Client } from './settings.js';

/** A longer pause is a mistake, such as an instant in epoch seconds. */
const YEAR = 365 * 24 * 3_600_000;

function amountOf(text: string | null): number | undefined {
  const amount = text !== null && /^\d+(\.\d+)?$/.test(text) ? Number(text) : Infinity;
  return amount < Infinity ? amount : undefined;
}

/** The milliseconds that the server asks its client to wait. */
export function pauseOf(headers: Headers): number | undefined {
  const pauses = [amountOf(headers.get('retry-after-ms')), exactPause(headers.get('retry-after'))];
  return pauses.find((pause) => pause !== undefined && pause < YEAR);
}

export function remainingOf(headers: Headers, names: Client['remaining']): Cost | undefined {
  let amounts: Record<string, number> | undefined;
  for (const [quota, header] of names) {
    const amount = amountOf(headers.get(header));
    if (amount !== undefined) (amounts ??= {})[quota] = amount;
  }
  return amounts;
}
