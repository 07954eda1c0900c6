import { createServer } from 'node:http';

/**
 * Sites of `pages` pages each, for `listen(server)` to give URLs. Page n links to pages 2n + 1 and 2n + 2, to its home
 * page and to page n of the next site. Each answer awaits `work()`. They keep their own count of what is asked of them.
 */
export async function startSites({ hosts, pages, work, listen }) {
  const total = { open: 0, peak: 0 };
  const sites = Array.from({ length: hosts }, () => ({ open: 0, peak: 0, paths: [] }));

  for (const [index, site] of sites.entries()) {
    site.server = createServer(async (request, response) => {
      site.paths.push(request.url);
      for (const counts of [site, total]) counts.peak = Math.max(counts.peak, ++counts.open);
      await work();
      for (const counts of [site, total]) counts.open--;

      const page = Number(request.url.slice(1));
      if (!(page < pages)) return response.writeHead(404).end();
      const own = [0, 2 * page + 1, 2 * page + 2].filter((other) => other < pages).map((other) => `/${other}`);
      const links = [...own, `${sites[(index + 1) % hosts].url}/${page}`];
      response
        .setHeader('content-type', 'text/html')
        .end(links.map((link) => `<a href="${link}">${link}</a>`).join('\n'));
    });
    site.url = await listen(site.server);
  }
  return { sites, total };
}
