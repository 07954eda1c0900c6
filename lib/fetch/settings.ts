// The arguments of `limitFetch`, and what its `options` hook returns.
import type { Pool, TaskOptions } from 'spillway';
import { CLIENT, type ClientPort, type CooldownScope } from '../internal.js';
import {
  checkChoice,
  checkHook,
  checkNotAsync,
  checkOptions,
  describe,
  isRecord,
  namesWithout,
  wrongType,
} from '../options/check.js';
import { COOLDOWN_SCOPES } from '../options/cooldown.js';
import { TASK_OPTIONS } from '../options/task.js';

export interface FetchSettings {
  /**
   * Called once for each request, in the caller's async context. `key` defaults to the URL's origin. `body` is there if
   * it was given as a string, and not inside a Request.
   */
  options?:
    | ((request: {
        url: URL;
        method: string;
        headers: Headers;
        body: string | undefined;
      }) => Omit<TaskOptions, 'signal'>)
    | undefined;
  /** For each quota, the response header that says what is left. One that is missing or no number is ignored. */
  remaining?: Record<string, string> | undefined;
  /** Who waits after a 429 or 503. Default: as `retry.cooldown` says, or else 'shared' with a shared limit, or else 'pool'. */
  cooldown?: 'key' | 'pool' | 'shared' | undefined;
  /** Default: the global one, as it was when `limitFetch` was called. */
  fetch?: typeof fetch | undefined;
}

/** @internal A pool, and its settings as checked. */
export interface Client {
  readonly pool: Pool;
  readonly port: ClientPort;
  readonly options: FetchSettings['options'];
  readonly remaining: readonly (readonly [quota: string, header: string])[];
  readonly cooldown: CooldownScope | undefined;
  readonly fetch: typeof fetch;
}

const NAMES = new Set(['options', 'remaining', 'cooldown', 'fetch']);
const REQUEST_OPTIONS = namesWithout(TASK_OPTIONS, 'signal');
const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

/** @internal */
export function parseSettings(pool: Pool, settings: FetchSettings): Client {
  if (typeof pool?.[CLIENT] !== 'function') throw wrongType('pool', 'a Pool', pool);
  checkOptions('settings', settings, NAMES);
  const port = pool[CLIENT]();
  const { options, remaining = {}, cooldown, fetch } = settings;
  return {
    pool,
    port,
    options: checkHook('options', options),
    remaining: parseRemaining(port, remaining),
    cooldown: cooldown === undefined ? undefined : checkCooldown(port, cooldown),
    fetch: checkHook('fetch', fetch) ?? globalThis.fetch,
  };
}

/** @internal */
export function checkChosen(chosen: TaskOptions): TaskOptions {
  checkOptions('options(request)', checkNotAsync('options', 'task options', chosen), REQUEST_OPTIONS);
  return chosen;
}

function checkCooldown(port: ClientPort, value: unknown): CooldownScope {
  const scope = checkChoice('cooldown', value, COOLDOWN_SCOPES);
  const since = `set on the pool, since \`cooldown\` is '${scope}'`;
  if (scope === 'key' && !port.hasKeys) throw wrongType('perKey', since, undefined);
  if (scope === 'shared' && !port.isShared) throw wrongType('shared', since, undefined);
  return scope;
}

function parseRemaining(port: ClientPort, value: unknown): Client['remaining'] {
  if (!isRecord(value)) throw wrongType('remaining', 'an object with a header for each quota', value);
  return Object.entries(value).map(([quota, header]: [string, unknown]) => {
    if (typeof header !== 'string' || !HEADER_NAME.test(header)) {
      throw wrongType(`remaining.${quota}`, 'the name of a header', header);
    }
    if (port.mayHaveQuota(quota)) return [quota, header];
    throw new TypeError(
      `Expected \`remaining\` to name only quotas of the pool, its keys or its shared limit, got ${describe(quota)}`,
    );
  });
}
