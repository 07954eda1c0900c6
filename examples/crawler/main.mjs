// Crawls 12 local sites and shows its progress. Ctrl-C stops it, and it still reports what it got.
// Usage: node examples/crawler/main.mjs [--pages N]
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { listen } from '../listen.mjs';
import { crawl, IN_ALL, PER_HOST } from './crawl.mjs';
import { startSites } from './sites.mjs';

const { values } = parseArgs({ options: { pages: { type: 'string', default: '30' } } });
const pages = Number(values.pages);
if (!(Number.isInteger(pages) && pages >= 1)) {
  throw new RangeError(`Expected --pages to be a whole number from 1, got ${values.pages}`);
}
const { sites, total } = await startSites({ hosts: 12, pages, work: () => sleep(50), listen });

function onPage({ url, error }, { found, fetched, failed }) {
  if (error) console.error(`${url}: ${error.message}`);
  const line = `${fetched + failed} of ${found} pages`;
  if (process.stdout.isTTY) process.stdout.write(`${line}\r`);
  else if ((fetched + failed) % 20 === 0) console.log(line);
}

// Only once, so that a second Ctrl-C ends the process as usual.
const stop = new AbortController();
process.once('SIGINT', () => stop.abort());

const seeds = sites.map(({ url }) => `${url}/0`);
const { found, fetched, failed } = await crawl(seeds, { onPage, signal: stop.signal });

const ending = stop.signal.aborted ? 'stopped' : 'finished';
console.log(`${ending}: ${fetched} fetched, ${failed} failed, ${found - fetched - failed} left`);
console.log(`most at once: ${total.peak} (limit ${IN_ALL})`);
console.log(`most at once for one host: ${Math.max(...sites.map(({ peak }) => peak))} (limit ${PER_HOST.concurrency})`);
for (const { server } of sites) server.close().closeAllConnections();
if (stop.signal.aborted) process.exitCode = 130;
