// The options `ca` and `tls`. The addon reads the certificates themselves.
import { readFileSync } from 'node:fs';
import type { Servers } from '../binding.js';
import { checkBoolean } from '../options/check.js';
import { checkSecretOptions, wrongSecret } from './secrets.js';
import type { RedisLimitOptions } from './types.js';

const TLS_OPTIONS = new Set(['cert', 'key', 'rejectUnauthorized']);
const CERTIFICATE = /-----BEGIN CERTIFICATE-----/;
const PRIVATE_KEY = /-----BEGIN (RSA |EC )?PRIVATE KEY-----/;

/** `isInsecure` says that the URL asks for no verification. */
export function parseTls({ ca, tls = {} }: RedisLimitOptions, isInsecure: boolean): NonNullable<Servers['tls']> {
  checkSecretOptions('tls', tls, TLS_OPTIONS);
  const { cert, key, rejectUnauthorized = !isInsecure } = tls;
  const verifies = checkBoolean('tls.rejectUnauthorized', rejectUnauthorized);
  return {
    verifies,
    ...(ca !== undefined && { ca: checkPem('ca', 'PEM certificates', CERTIFICATE, ca) }),
    nodeRoots: verifies && ca === undefined ? nodeRoots().join('\n') : '',
    ...((cert !== undefined || key !== undefined) && {
      cert: checkPem('tls.cert', 'the PEM certificate of `tls.key`', CERTIFICATE, cert),
      key: checkPem('tls.key', 'the PEM private key of `tls.cert`, not encrypted', PRIVATE_KEY, key),
    }),
  };
}

function checkPem(name: string, expected: string, heading: RegExp, value: unknown): string {
  if (typeof value === 'string' && heading.test(value)) return value;
  throw wrongSecret(name, expected, value);
}

function nodeRoots(): readonly string[] {
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- it is slow to load, and few programs need it
  const tls = require('node:tls') as { rootCertificates: readonly string[]; getCACertificates?: () => string[] };
  return tls.getCACertificates?.() ?? [...tls.rootCertificates, readExtraRoots()];
}

function readExtraRoots(): string {
  const file = process.env.NODE_EXTRA_CA_CERTS;
  try {
    return file ? readFileSync(file, 'utf8') : '';
  } catch {
    // Node has already warned that the file cannot be read.
    return '';
  }
}
