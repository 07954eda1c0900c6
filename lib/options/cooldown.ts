// Cooldowns as users write them: who waits, and for how long.
import { checkNotAsync, wrongNumber } from './check.js';
import { parseKeyOption } from './keys.js';

export const COOLDOWN_SCOPES = { key: 'key', pool: 'pool', shared: 'shared' } as const;

export function parseCooldown(
  duration: unknown,
  options?: { key?: string | undefined },
): { pause: number; key: string | undefined } {
  return { pause: checkCooldown(duration), key: parseKeyOption(options) };
}

function checkCooldown(duration: unknown): number {
  const pause = typeof duration === 'object' ? undefined : exactPause(duration);
  if (pause !== undefined && pause < Infinity) return pause;
  throw wrongNumber('duration', 'a finite number of milliseconds from 0, or a Retry-After header', duration);
}

/** Reads a number or a Retry-After header as milliseconds, if it is usable. */
export function exactPause(after: unknown): number | undefined {
  checkNotAsync('retry.after', 'milliseconds or a Retry-After header', after);
  if (typeof after === 'number') return after >= 0 ? after : undefined;
  if (typeof after !== 'string') return undefined;
  const text = after.trim();
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text) * 1000;
  // Date.parse finds a date in almost anything, such as '-5'. The oldest HTTP format leaves its GMT unsaid.
  if (!/\d:\d\d:\d\d/.test(text)) return undefined;
  const instant = Date.parse(/:\d\d \d{4}$/.test(text) ? `${text} GMT` : text);
  return Number.isNaN(instant) ? undefined : Math.max(0, instant - Date.now());
}
