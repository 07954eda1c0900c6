// An HTTP client on bare sockets. Node's own would cost about as much as the server, on a machine that they share.
import { connect } from 'node:net';

const host = '127.0.0.1';

/** Undefined until `text` is a whole response. */
function statusOf(text) {
  const headEnd = text.indexOf('\r\n\r\n');
  if (headEnd < 0) return undefined;
  const [, length] = /^content-length: (\d+)/im.exec(text);
  return text.length >= headEnd + 4 + Number(length) ? Number(text.split(' ', 2)[1]) : undefined;
}

/** Gives `request(patience)`, which resolves with the status, or with undefined once it has given up and hung up. */
export function createClient(port, { keepAlive }) {
  const message = `GET / HTTP/1.1\r\nHost: ${host}\r\nConnection: ${keepAlive ? 'keep-alive' : 'close'}\r\n\r\n`;
  const free = [];

  return (patience) =>
    new Promise((resolve, reject) => {
      const socket = free.pop() ?? connect({ host, port, noDelay: true }).setEncoding('latin1');
      const timer = setTimeout(finish, Math.ceil(patience));
      let received = '';

      function read(chunk) {
        const status = statusOf((received += chunk));
        if (status !== undefined) finish(status);
      }

      function finish(status) {
        clearTimeout(timer);
        socket.off('data', read).off('error', reject);
        if (keepAlive && status !== undefined) free.push(socket);
        else socket.destroy();
        resolve(status);
      }

      socket.on('data', read).on('error', reject).write(message);
    });
}
