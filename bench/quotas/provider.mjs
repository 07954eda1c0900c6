import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { ACCOUNT, ANSWER_MS, INTERACTIVE, otherCalls } from './load.mjs';

const PACE = ACCOUNT.limit / ACCOUNT.interval;

/**
 * Chat completions on loopback, from a token bucket. A call costs its `max_completion_tokens`. The other client is never
 * refused, so nobody gains by crowding it out. `open()` starts the clock: calls before that are free.
 */
export async function startProvider() {
  const log = { refused: 0, asked: 0, tokens: 0, available: 0 };
  const others = otherCalls();
  let other = others.next().value;
  let [level, filledAt, othersTook] = [ACCOUNT.burst, 0, 0];
  let openedAt;

  function fillUntil(time) {
    level = Math.min(ACCOUNT.burst, level + (time - filledAt) * PACE);
    filledAt = time;
  }

  /** Counts the call and returns 0, or returns the milliseconds until it would fit. */
  function admit(tokens) {
    const now = performance.now() - openedAt;
    for (; other.time <= now; other = others.next().value) {
      fillUntil(other.time);
      level -= other.tokens;
      othersTook += other.tokens;
    }
    fillUntil(now);
    log.available = ACCOUNT.burst + now * PACE - othersTook;
    log.asked += tokens;
    if (tokens > level) return (tokens - level) / PACE;
    level -= tokens;
    log.tokens += tokens;
    return 0;
  }

  const server = createServer({ keepAliveTimeout: 60_000 }, async (request, response) => {
    const { max_completion_tokens: tokens, stream } = await json(request);
    const wait = openedAt === undefined ? 0 : admit(tokens);
    response.setHeader('x-ratelimit-remaining-tokens', Math.max(0, Math.floor(level)));
    if (wait > 0) {
      log.refused++;
      return response.writeHead(429, { 'retry-after-ms': Math.ceil(wait) }).end();
    }
    await sleep(ANSWER_MS);
    if (!stream) return response.setHeader('content-type', 'application/json').end('{"choices":[]}');
    response.setHeader('content-type', 'text/event-stream');
    for (let word = 0; word < INTERACTIVE.words; word++) {
      response.write('data: {"choices":[{"delta":{"content":"word"}}]}\n\n');
      await sleep(INTERACTIVE.wordMs);
    }
    response.end('data: [DONE]\n\n');
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    log,
    open: () => (openedAt = performance.now()),
    elapsed: () => performance.now() - openedAt,
    stop: () => server.close().closeAllConnections(),
  };
}
