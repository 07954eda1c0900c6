import express from 'express';
import OpenAI from 'openai';
import { Pool } from 'spillway';
import { clientSignal } from 'spillway/http';

export const MAX_ANSWER_TOKENS = 100;

const PRIORITIES = new Map([
  ['interactive', 1],
  ['batch', 0],
]);

/** POST /TENANT/KIND with a prompt as text streams the model's answer. `quotas` has `requests` and `tokens`. */
export function createGateway({ baseURL, apiKey, model, quotas, concurrency = 8 }) {
  // The client's own retries would pass the quotas by.
  const openai = new OpenAI({ baseURL, apiKey, maxRetries: 0 });
  const pool = new Pool({
    name: 'llm',
    concurrency,
    maxQueue: 1000,
    timeout: 120_000,
    quotas,
    perKey: { fair: true },
    // A 429 comes before any text, so it is safe to try again. Every other call waits out its Retry-After too.
    retry: {
      retries: 3,
      when: (error) => error instanceof OpenAI.RateLimitError,
      after: (error) => error.headers?.get('retry-after'),
      cooldown: 'pool',
    },
  });

  const app = express().post('/:tenant/:kind', express.text(), async (request, response) => {
    // A real gateway takes the tenant from the caller's verified identity.
    const { tenant, kind } = request.params;
    const prompt = request.body;
    if (!PRIORITIES.has(kind)) return response.status(404).json({ error: 'Expected /interactive or /batch' });
    if (!prompt) return response.status(400).json({ error: 'Expected a prompt as text/plain' });

    // The stream is read inside the task, so it holds its slot to its end.
    async function relay({ signal, charge }) {
      const stream = await openai.chat.completions.create(
        {
          model,
          messages: [{ role: 'user', content: prompt }],
          max_completion_tokens: MAX_ANSWER_TOKENS,
          stream: true,
          stream_options: { include_usage: true },
        },
        { signal },
      );
      response.type('text');
      for await (const { choices, usage } of stream) {
        if (usage) charge({ tokens: usage.total_tokens });
        response.write(choices[0]?.delta.content ?? '');
      }
    }

    const signal = clientSignal(response);
    // The most that it should cost, until `charge` knows better. In `requests` it costs 1.
    const cost = { tokens: Math.ceil(prompt.length / 4) + MAX_ANSWER_TOKENS };
    try {
      await pool.run(relay, { key: tenant, kind, priority: PRIORITIES.get(kind), cost, signal });
      response.end();
    } catch (error) {
      if (signal.aborted) return;
      // Express turns a PoolError into 503 or 504, and cuts off an answer that has begun.
      if (response.headersSent || !(error instanceof OpenAI.APIError)) throw error;
      response.status(502).json({ error: 'The provider failed' });
    }
  });
  return { app, pool };
}
