// A loopback TCP proxy that misbehaves on request.
import { once } from 'node:events';
import net from 'node:net';
import { gate } from './turns.mjs';

// A published message, as RESP3 pushes it.
const NOTIFICATION = />3\r\n\$7\r\nmessage\r\n(\$\d+\r\n.*\r\n){2}/g;

/** Forwards to `targetPort` on loopback. */
export async function startProxy(targetPort) {
  const sockets = new Set();
  const links = new Set();
  let mode = 'forward';
  let latency = 0;
  let connections = 0;
  let notificationsLost = 0;
  let holds = {};

  function withoutNotifications(chunk) {
    const text = chunk.toString('latin1');
    notificationsLost += text.match(NOTIFICATION)?.length ?? 0;
    return Buffer.from(text.replace(NOTIFICATION, ''), 'latin1');
  }

  function relay(from, to, link, direction) {
    let previous;
    function inOrder(deliver) {
      if (mode === 'swallow') link.silent = true;
      if (link.silent) return;
      const held = holds[direction]?.promise;
      if (!latency && !held && !previous) return deliver();
      const travelled = latency && new Promise((resolve) => setTimeout(resolve, latency));
      const delivery = Promise.all([previous, travelled, held]).then(() => {
        if (previous === delivery) previous = undefined;
        deliver();
      });
      previous = delivery;
    }
    sockets.add(from);
    from.on('data', (chunk) => inOrder(() => to.write(mode === 'mute' ? withoutNotifications(chunk) : chunk)));
    // A reset is followed by 'close', which passes it on.
    from.on('error', () => {});
    from.on('close', () => {
      sockets.delete(from);
      inOrder(() => to.end());
    });
  }

  const server = net.createServer({ noDelay: true }, (client) => {
    connections++;
    if (mode === 'drop') return client.destroy();
    const target = net.connect({ host: '127.0.0.1', port: targetPort, noDelay: true });
    const link = { silent: false };
    links.add(link);
    client.on('close', () => links.delete(link));
    relay(client, target, link, 'requests');
    relay(target, client, link, 'replies');
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();

  function drop() {
    mode = 'drop';
    for (const socket of sockets) socket.destroy();
  }

  return {
    port,
    url: `redis://127.0.0.1:${port}`,
    /** Connections accepted so far, dropped ones included. */
    get connections() {
      return connections;
    },
    /** Adds `ms` in each direction, so twice that to a round trip. */
    delay(ms) {
      latency = ms;
    },
    /** Cuts every connection, and each new one. */
    drop,
    /** Discards traffic in silence. A connection that has lost bytes stays silent for good, as behind a dead router. */
    swallow() {
      mode = 'swallow';
    },
    /** The same, but new connections work, as when a firewall has forgotten the old ones. */
    silenceOpenConnections() {
      for (const link of links) link.silent = true;
    },
    /** Keeps back 'requests' or 'replies' until `restore`. */
    hold(direction) {
      holds[direction] ??= gate();
    },
    /** Discards published messages, and nothing else. */
    muteNotifications() {
      mode = 'mute';
    },
    get notificationsLost() {
      return notificationsLost;
    },
    /** Forwards again, with no delay. */
    restore() {
      mode = 'forward';
      latency = 0;
      for (const held of Object.values(holds)) held.open();
      holds = {};
    },
    async stop() {
      drop();
      await once(server.close(), 'close');
    },
  };
}
