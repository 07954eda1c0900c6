import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

/**
 * A stand-in for a chat completions API, which allows `requests` and `tokens` in any `minute` of milliseconds. It streams
 * the prompt back, and awaits `think(prompt)` after each word.
 */
export function createProvider({ requests, tokens, minute, think }) {
  const counts = { accepted: 0, refused: 0, tokens: 0, open: 0, peak: 0 };
  let window = [];

  /** Counts the call and returns 0, or returns the milliseconds until it would fit. */
  function admit(cost) {
    const now = performance.now();
    window = window.filter(({ until }) => until > now);
    let used = window.reduce((sum, call) => sum + call.cost, cost);
    let leaving = 0;
    while (leaving < window.length && (used > tokens || window.length - leaving >= requests)) {
      used -= window[leaving++].cost;
    }
    if (leaving > 0) return window[leaving - 1].until - now;
    window.push({ until: now + minute, cost });
    return 0;
  }

  const server = createServer(async (request, response) => {
    const body = await json(request).catch(() => undefined);
    const prompt = body?.messages?.at(-1)?.content;
    if (typeof prompt !== 'string') return response.writeHead(400).end();
    const words = prompt.split(/(?= )/).slice(0, body.max_completion_tokens);
    const usage = { prompt_tokens: Math.ceil(prompt.length / 4), completion_tokens: words.length };
    usage.total_tokens = usage.prompt_tokens + usage.completion_tokens;

    const wait = admit(usage.total_tokens);
    if (wait > 0) {
      counts.refused++;
      response.writeHead(429, { 'content-type': 'application/json', 'retry-after': Math.ceil(wait / 1000) });
      return response.end(JSON.stringify({ error: { code: 'rate_limit_exceeded', message: 'Rate limit reached' } }));
    }

    counts.accepted++;
    counts.tokens += usage.total_tokens;
    counts.peak = Math.max(counts.peak, ++counts.open);
    response.once('close', () => counts.open--).writeHead(200, { 'content-type': 'text/event-stream' });
    const send = (chunk) =>
      response.write(`data: ${JSON.stringify({ object: 'chat.completion.chunk', ...chunk })}\n\n`);
    for (const content of words) {
      send({ choices: [{ index: 0, delta: { content } }] });
      await think(prompt);
    }
    if (body.stream_options?.include_usage) send({ choices: [], usage });
    response.end('data: [DONE]\n\n');
  });
  return { server, counts };
}
