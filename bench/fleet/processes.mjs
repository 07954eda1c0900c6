// The parent's side of a fleet. The other side is in serve.mjs.
import { fork } from 'node:child_process';
import { once } from 'node:events';

function startMember(file, settings) {
  const child = fork(file, [JSON.stringify(settings)], { serialization: 'advanced' });
  const exit = once(child, 'exit');
  return {
    exit,
    send: (message) => child.send(message),
    async receive() {
      const early = exit.then(([code]) => Promise.reject(new Error(`A ${settings.name} process exited with ${code}`)));
      const [message] = await Promise.race([once(child, 'message'), early]);
      return message;
    },
    stop() {
      child.kill('SIGKILL');
      return exit;
    },
  };
}

/**
 * Runs `file` in each process, and calls `use` once all have started their load. Each is told its `index`.
 * `onReady` is called just before they start.
 */
export async function withFleet({ file, processes, settings, onReady }, use) {
  const members = Array.from({ length: processes }, (_, index) => startMember(file, { ...settings, index }));
  const receive = () => Promise.all(members.map((member) => member.receive()));
  function tell(message) {
    for (const member of members) member.send(message);
  }
  try {
    await receive();
    onReady?.();
    tell('start');
    return await use({
      reports() {
        tell('report');
        return receive();
      },
      exits: () => Promise.all(members.map(({ exit }) => exit)),
    });
  } finally {
    await Promise.all(members.map((member) => member.stop()));
  }
}

/** Resolves with each process's report, and with what `watch` resolved with while they worked. */
export const runFleet = (options, watch) =>
  withFleet(options, async (fleet) => ({ window: await watch(), reports: await fleet.reports() }));
