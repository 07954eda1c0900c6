import { once } from 'node:events';
import { Agent, createServer, get } from 'node:http';
import { ANSWER_MS, SLOTS } from './load.mjs';

/**
 * A server on loopback that accepts `limit` tokens in any `window` ms, by its own clock and count. `call(tokens)`
 * resolves with the tokens used, or rejects with a `retryAfterMs`.
 */
export async function startApi({ limit, window }) {
  const log = { accepted: [], refused: 0 };

  /** Milliseconds until `tokens` would fit. */
  function waitFor(tokens, now) {
    let used = tokens;
    const blocker = log.accepted.findLast((call) => call.at + window <= now || (used += call.tokens) > limit);
    return blocker ? blocker.at + window - now : 0;
  }

  const server = createServer({ keepAliveTimeout: 60_000 }, (request, response) => {
    const tokens = Number(request.url.slice(1));
    const now = performance.now();
    const wait = waitFor(tokens, now);
    if (wait > 0) {
      log.refused++;
      // Whole seconds would be too coarse for a shortened minute.
      return response.writeHead(429, { 'retry-after-ms': Math.ceil(wait) }).end();
    }
    if (tokens > 0) log.accepted.push({ at: now, tokens });
    setTimeout(() => response.writeHead(200, { 'tokens-used': tokens }).end(), ANSWER_MS);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');

  const target = { host: '127.0.0.1', port: server.address().port, agent: new Agent({ keepAlive: true }) };
  async function call(tokens) {
    const [response] = await once(get({ ...target, path: `/${tokens}` }), 'response');
    await once(response.resume(), 'end');
    if (response.statusCode === 200) return Number(response.headers['tokens-used']);
    throw Object.assign(new Error('Answered 429'), { retryAfterMs: Number(response.headers['retry-after-ms']) });
  }

  // Connections are opened beforehand, as a running service would have them.
  await Promise.all(Array.from({ length: SLOTS }, () => call(0)));
  return { call, log };
}
