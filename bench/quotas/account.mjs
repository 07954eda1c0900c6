// Calls through the openai SDK, on an account that another client uses too.
import { setTimeout as sleep } from 'node:timers/promises';
import OpenAI from 'openai';
import { accountContenders } from './account-contenders.mjs';
import { ACCOUNT, interactiveCalls, promptCosts, SLOTS } from './load.mjs';
import { startProvider } from './provider.mjs';

const chat = (tokens, stream) => ({ model: 'mock', messages: [], max_completion_tokens: tokens, stream });

function checkGaveUp(error) {
  if (!(error instanceof OpenAI.RateLimitError)) throw error;
}

/** A client of the provider at `url`, which must not be open yet. */
export async function connectTo(url, name, redisUrl) {
  const completionsOn = (fetch) => new OpenAI({ baseURL: url, apiKey: 'unused', fetch }).chat.completions;
  // Connections are opened and code is compiled beforehand, as a running service would have them.
  await Promise.all(Array.from({ length: SLOTS }, (_, index) => warm(completionsOn(fetch), index % 2 === 0)));
  const { fetch: limited, run } = await accountContenders[name](redisUrl);
  return { run, completions: completionsOn(limited) };
}

async function connect(name) {
  const { url, log, open } = await startProvider();
  const client = await connectTo(url, name);
  open();
  return { ...client, log };
}

async function warm(completions, stream) {
  const answer = await completions.create(chat(0, stream));
  if (stream) await readStream(answer);
}

/** Resolves at its end, with the time of its first word. */
async function readStream(stream) {
  let firstAt;
  for await (const { choices } of stream) if (choices.length > 0) firstAt ??= performance.now();
  return firstAt;
}

async function sendBatch({ run, completions }, onFailed) {
  const costs = promptCosts().values();
  async function work() {
    for (const tokens of costs) {
      await run(() => completions.create(chat(tokens, false)), { tokens, priority: 0 }).catch((error) =>
        onFailed(checkGaveUp(error)),
      );
    }
  }
  await Promise.all(Array.from({ length: SLOTS }, work));
}

export async function sharedAccount(name) {
  const client = await connect(name);
  const start = performance.now();
  let failed = 0;
  await sendBatch(client, () => failed++);
  const { refused, tokens, available } = client.log;
  return { refused, failed, used: tokens / available, elapsed: performance.now() - start };
}

/** A client that gives up on its prompts ends its batch early, which must not leave the other calls an idle account. */
export async function keepSending(client, onFailed) {
  for (;;) await sendBatch(client, onFailed);
}

/** Makes each of `calls` at its time, and resolves with their waits for the first word, as shares of the minute. */
export async function interact(client, calls) {
  const start = performance.now();
  async function waitOf({ time, tokens }) {
    await sleep(time);
    const call = async () => readStream(await client.completions.create(chat(tokens, true)));
    const firstAt = await client.run(call, { tokens, priority: 1 }).catch(checkGaveUp);
    return ((firstAt ?? Infinity) - start - time) / ACCOUNT.interval;
  }
  const waits = (await Promise.all(calls.map(waitOf))).sort((a, b) => a - b || 0);
  const at = (share) => waits[Math.ceil(share * waits.length) - 1];
  return { median: at(0.5), p95: at(0.95), failed: waits.filter((wait) => wait === Infinity).length };
}

export async function besideBatch(name) {
  const client = await connect(name);
  let batchFailed = 0;
  const waits = interact(client, interactiveCalls());
  keepSending(client, () => batchFailed++);
  return { ...(await waits), batchFailed };
}
