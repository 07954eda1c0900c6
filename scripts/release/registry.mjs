// For the rehearsal: as much of a registry as publishing, viewing and installing need, in memory and on loopback.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

/**
 * `uploads` lists what was published, in order. Set `refuses(method, name)` to make requests fail.
 * Set `withholds(path)` to hide a package or a tarball that was accepted, as npm does while it scans one.
 */
export async function startRegistry() {
  const documents = new Map();
  const tarballs = new Map();

  const conflict = (name, version) =>
    registry.withholds(name)
      ? `Cannot publish over previously staged version "${version}".`
      : `You cannot publish over the previously published versions: ${version}.`;

  function publish(name, { access, versions, 'dist-tags': tags, _attachments: attachments }) {
    const document = documents.get(name) ?? { name, versions: {}, 'dist-tags': {} };
    const [[version, manifest]] = Object.entries(versions);
    if (version in document.versions) return [409, JSON.stringify({ error: conflict(name, version) })];
    document.versions[version] = manifest;
    Object.assign(document['dist-tags'], tags);
    documents.set(name, document);
    for (const [file, { data }] of Object.entries(attachments)) {
      tarballs.set(`${name}/-/${file}`, Buffer.from(data, 'base64'));
    }
    registry.uploads.push({ name, manifest, tags, access });
    return [201];
  }

  async function answer(request) {
    const path = decodeURIComponent(request.url.slice(1));
    const body = request.method === 'PUT' && (await json(request));
    if (registry.refuses(request.method, path)) return [403];
    if (body) return publish(path, body);
    if (registry.withholds(path)) return [404];
    if (documents.has(path)) return [200, JSON.stringify(documents.get(path))];
    return tarballs.has(path) ? [200, tarballs.get(path)] : [404];
  }

  const server = createServer(async (request, response) => {
    const [status, body = '{}'] = await answer(request);
    response.writeHead(status).end(body);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const registry = {
    host: `127.0.0.1:${server.address().port}`,
    uploads: [],
    refuses: () => false,
    withholds: () => false,
    stop: () => once(server.close(), 'close'),
  };
  return registry;
}
