// Errors quote what came, and what describes a connection may contain a password or a private key.
import { checkOptions } from '../options/check.js';

export function withoutSecrets(value: unknown): unknown {
  return typeof value === 'string' ? value.replace(/^(\w+:\/\/)?.*@/s, '$1***@').replace(/([?#]).*/s, '$1***') : value;
}

/** Makes an error that says only what kind of value came. */
export function wrongSecret(name: string, expected: string, value: unknown): TypeError {
  return new TypeError(`Expected \`${name}\` to be ${expected}, got ${kindOf(value)}`);
}

/** `checkOptions`, for an option in whose place a secret may have been given. */
export function checkSecretOptions(name: string, value: unknown, known: ReadonlySet<string>): void {
  if (typeof value !== 'object' || Array.isArray(value)) throw wrongSecret(name, 'an object', value);
  checkOptions(name, value, known);
}

function kindOf(value: unknown): string {
  if (typeof value === 'string') return 'other text';
  if (Array.isArray(value)) return 'an array';
  if (ArrayBuffer.isView(value)) return 'bytes, not a string';
  return value === null ? 'null' : typeof value;
}
