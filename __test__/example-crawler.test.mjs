import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { crawl, IN_ALL, PER_HOST } from '../examples/crawler/crawl.mjs';
import { startSites } from '../examples/crawler/sites.mjs';
import { root } from '../scripts/commands.mjs';
import { listen, until } from './support/http.mjs';
import { range } from './support/pools.mjs';
import { gate } from './support/turns.mjs';

const MAIN = 'examples/crawler/main.mjs';
const HOUR = 3_600_000;
const needsSigint = { skip: process.platform === 'win32' && 'Windows cannot send SIGINT to a child' };
const withoutRate = { concurrency: PER_HOST.concurrency };

const start = (t, options) =>
  startSites({ work() {}, listen: async (server) => (await listen(t, server)).url, ...options });

test('every page is fetched once, filling both limits and passing neither', async (t) => {
  const held = gate();
  const { sites, total } = await start(t, { hosts: 12, pages: 15, work: () => held.promise });
  const seeds = sites.flatMap(({ url }) => range(3).map((page) => `${url}/${page}`));
  const counted = [];
  const done = crawl(seeds, { perHost: withoutRate, onPage: (_page, { fetched }) => counted.push(fetched) });
  await until(() => total.open >= IN_ALL);
  held.open();

  assert.deepEqual(await done, { found: 180, fetched: 180, failed: 0 });
  assert.deepEqual(
    counted,
    range(180).map((index) => index + 1),
  );
  const everyPath = range(15).map((page) => `/${page}`);
  for (const { paths } of sites) assert.deepEqual(paths.toSorted(), everyPath.toSorted());
  assert.equal(total.peak, IN_ALL);
  assert.equal(Math.max(...sites.map(({ peak }) => peak)), PER_HOST.concurrency);
});

test('each host has a rate of its own, and a signal ends the wait for it', async (t) => {
  const { sites } = await start(t, { hosts: 3, pages: 15 });
  const seeds = sites.map(({ url }) => `${url}/0`);
  const { limit } = PER_HOST.rate;
  const stop = new AbortController();
  const { found, fetched, failed } = await crawl(seeds, {
    perHost: { ...PER_HOST, rate: { limit, interval: HOUR } },
    signal: stop.signal,
    onPage: (_page, { fetched }) => fetched === 3 * limit && stop.abort(),
  });
  assert.deepEqual(
    sites.map(({ paths }) => paths.length),
    [limit, limit, limit],
  );
  assert.deepEqual([fetched, failed], [3 * limit, 0]);
  assert.ok(found > fetched);
});

test('a Retry-After holds back all of its host, and no other', async (t) => {
  const { sites } = await start(t, { hosts: 1, pages: 15 });
  let asked = 0;
  const busy = await listen(
    t,
    createServer((_request, response) => {
      asked++;
      response.writeHead(429, { 'retry-after': HOUR / 1000 }).end();
    }),
  );
  const stop = new AbortController();
  const progress = await crawl([...range(5).map((page) => `${busy.url}/${page}`), `${sites[0].url}/0`], {
    perHost: { concurrency: 1 },
    signal: stop.signal,
    onPage: (_page, { fetched, failed }) => fetched === 15 && failed > 0 && stop.abort(),
  });
  assert.deepEqual(progress, { found: 20, fetched: 15, failed: 1 });
  assert.equal(asked, 1);
});

test('it follows redirects, retries only what may pass, and keeps to its hosts', async (t) => {
  const { sites } = await start(t, { hosts: 1, pages: 1 });
  const outside = `${sites[0].url}/0`;
  const links = ['/#top', '/missing', '/broken', '/moved', '/left', outside, 'http://['];
  const answers = {
    '/missing': [404],
    '/broken': [500],
    '/moved': [301, { location: '/new' }],
    '/left': [301, { location: outside }],
  };
  const paths = [];
  const { url } = await listen(
    t,
    createServer((request, response) => {
      paths.push(request.url);
      response.writeHead(...(answers[request.url] ?? [200])).end(links.map((link) => `<a href="${link}">`).join(''));
    }),
  );
  assert.deepEqual(await crawl([url], { perHost: withoutRate, onPage() {} }), { found: 6, fetched: 4, failed: 2 });
  assert.deepEqual(paths.sort(), ['/', '/broken', '/broken', '/broken', '/left', '/missing', '/moved', '/new']);
  assert.deepEqual(sites[0].paths, []);
});

test('the program reports its progress and its run, and exits', async () => {
  const { stdout } = await promisify(execFile)(process.execPath, [MAIN, '--pages', '7'], {
    cwd: root,
    timeout: 60_000,
  });
  assert.match(stdout, /^20 of \d+ pages\n(.* pages\n){3}finished: 84 fetched, 0 failed, 0 left\n/);
});

test('Ctrl-C stops the program, which says what is left', needsSigint, async (t) => {
  const child = spawn(process.execPath, [MAIN, '--pages', '10000'], {
    cwd: root,
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const exit = once(child, 'close');
  t.after(() => child.kill('SIGKILL'));
  let stdout = '';
  child.stdout.on('data', (chunk) => (stdout += chunk));
  await until(() => stdout.includes('pages'));
  child.kill('SIGINT');

  assert.deepEqual(await exit, [130, null]);
  assert.match(stdout, /^stopped: [1-9]\d* fetched, 0 failed, [1-9]\d* left$/m);
});
