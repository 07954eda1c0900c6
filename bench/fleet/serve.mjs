// One process of a fleet. It says when it is ready, starts at the first message and reports at the second.
import { once } from 'node:events';

process.on('disconnect', () => process.exit());

export const settings = JSON.parse(process.argv[2]);

/** Calls all of `callers` at once. What `report` resolves with goes to the parent. */
export async function serve(callers, report) {
  process.send('ready');
  await once(process, 'message');
  process.once('message', async () => process.send(await report()));
  await Promise.all(callers.map((call) => call()));
}
