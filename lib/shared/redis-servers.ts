// The options that say where Redis is and how to get in: `url`, `sentinel`, `ca` and `tls`.
import type { Servers } from '../binding.js';
import { wrongType } from '../options/check.js';
import { parseTls } from './redis-tls.js';
import { parseUrl, type RedisUrl } from './redis-url.js';
import { checkSecretOptions, wrongSecret } from './secrets.js';
import type { RedisLimitOptions } from './types.js';

const SENTINEL_OPTIONS = new Set(['name', 'username', 'password']);
const REDIS_PORT = 6379;
const SENTINEL_PORT = 26379;
/** What all URLs must agree on, since it also applies to servers that none of them names. */
const COMMON_PARTS = {
  username: 'user',
  password: 'password',
  database: 'database',
  usesTls: 'use of TLS',
  isInsecure: 'use of #insecure',
} satisfies Partial<Record<keyof RedisUrl, string>>;

export function parseServers(options: RedisLimitOptions): Servers {
  const { url, sentinel } = options;
  const urls = Array.isArray(url) ? Array.from(url, parseUrl) : [parseUrl(url)];
  const { username, password, database, usesTls, isInsecure } = checkAgreement(urls);
  const tlsOption = (['ca', 'tls'] as const).find((name) => options[name] !== undefined);
  if (tlsOption && !usesTls) {
    throw new TypeError(
      `Expected \`url\` to be a rediss:// or valkeys:// URL, since \`${tlsOption}\` is given, got one without TLS`,
    );
  }
  return {
    nodes: urls.map(({ host, port }) => ({ host, port: port ?? (sentinel ? SENTINEL_PORT : REDIS_PORT) })),
    username,
    password,
    database,
    ...(sentinel !== undefined && { sentinel: parseSentinel(sentinel) }),
    ...(usesTls && { tls: parseTls(options, isInsecure) }),
  };
}

function checkAgreement(urls: RedisUrl[]): RedisUrl {
  const [first] = urls;
  if (first === undefined) throw wrongType('url', 'one URL or more', urls);
  for (const [part, name] of Object.entries(COMMON_PARTS) as [keyof RedisUrl, string][]) {
    if (urls.some((url) => url[part] !== first[part])) {
      throw new TypeError(`Expected the URLs in \`url\` to differ only in host and port, got another ${name}`);
    }
  }
  return first;
}

function parseSentinel(sentinel: NonNullable<RedisLimitOptions['sentinel']>): NonNullable<Servers['sentinel']> {
  checkSecretOptions('sentinel', sentinel, SENTINEL_OPTIONS);
  const { name, username = '', password = '' } = sentinel;
  if (typeof name !== 'string' || name === '') throw wrongType('sentinel.name', 'a string that is not empty', name);
  if (typeof username !== 'string') throw wrongSecret('sentinel.username', 'a string', username);
  if (typeof password !== 'string') throw wrongSecret('sentinel.password', 'a string', password);
  return { name, username, password };
}
