import { Pool } from 'spillway';

export const IN_ALL = 20;
export const PER_HOST = { concurrency: 2, rate: { limit: 5, interval: 1000 } };

// An error with no status is a timeout or a broken connection.
const isPassing = ({ status }) => status === undefined || status === 429 || status >= 500;

/**
 * Fetches every page that `seeds` lead to on their own hosts, and calls `onPage({ url, html, error }, progress)` for
 * each. Resolves with the last progress when no page is left, or when `signal` has stopped it.
 */
export async function crawl(seeds, { onPage, signal, perHost = PER_HOST }) {
  const pool = new Pool({
    name: 'crawler',
    concurrency: IN_ALL,
    // A link that was refused would be lost, and `seen` grows with the crawl in any case.
    maxQueue: Infinity,
    timeout: 10_000,
    perKey: perHost,
    // A host that asks for a pause gets it from all of its pages.
    retry: { retries: 2, when: isPassing, after: (error) => error.retryAfter, cooldown: 'key' },
  });
  const origins = new Set(seeds.map((seed) => new URL(seed).origin));
  const seen = new Set();
  const progress = { found: 0, fetched: 0, failed: 0 };

  async function visit(url, signal) {
    // A redirect could lead to a host whose limits this task does not hold.
    const response = await fetch(url, { signal, redirect: 'manual' });
    const html = await response.text();
    const { status, headers } = response;
    if (status >= 400) {
      throw Object.assign(new Error(`Answered ${status}`), { status, retryAfter: headers.get('retry-after') });
    }
    // A task adds tasks and does not await them: parents that hold every slot would wait for ever.
    if (headers.has('location')) add(headers.get('location'), url);
    for (const [, link] of html.matchAll(/href="([^"]*)"/g)) add(link, url);
    return html;
  }

  function add(link, base) {
    if (!URL.canParse(link, base)) return;
    const { origin, host, pathname, search } = new URL(link, base);
    const url = origin + pathname + search;
    if (!origins.has(origin) || seen.has(url)) return;
    progress.found = seen.add(url).size;
    pool
      .run(({ signal }) => visit(url, signal), { key: host, signal })
      .then(
        (html) => report('fetched', { url, html }),
        (error) => signal?.aborted || report('failed', { url, error }),
      );
  }

  function report(outcome, page) {
    progress[outcome]++;
    onPage(page, { ...progress });
  }

  for (const seed of seeds) add(seed);
  await pool.idle();
  return progress;
}
