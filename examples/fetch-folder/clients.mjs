// Two ways to fetch many URLs. Each gives a digest for every URL, in order, and undefined for one that failed.
import { createHash } from 'node:crypto';
import { Pool } from 'spillway';

export const digest = (bytes) => createHash('sha256').update(bytes).digest('hex');

async function download(url, signal) {
  const response = await fetch(url, { signal });
  const bytes = await response.arrayBuffer();
  if (!response.ok) throw new Error(`${response.status} for ${url}`);
  return digest(Buffer.from(bytes));
}

export function fetchAllAtOnce(urls) {
  // Without the catch, the first failure would lose every result.
  return Promise.all(urls.map((url) => download(url).catch(() => undefined)));
}

export async function fetchThroughPool(urls, { concurrency, onProgress }) {
  // A download is idempotent, so it is safe to retry.
  const pool = new Pool({ concurrency, maxQueue: 100, timeout: 30_000, retry: { retries: 4, delay: 20 } });
  const results = await pool.mapSettled(urls, (url, index, { signal }) => download(url, signal), { onProgress });
  return results.map((result) => result.value);
}
