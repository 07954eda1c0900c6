// The first process sends the batch, and the second makes the interactive calls.
import { connectTo, interact, keepSending } from '../../quotas/account.mjs';
import { interactiveCalls } from '../../quotas/load.mjs';
import { serve, settings } from '../serve.mjs';

const { name, url, index, providerUrl, duration } = settings;
const client = await connectTo(providerUrl, name, url);

if (index === 0) {
  let failed = 0;
  await serve([() => keepSending(client, () => failed++)], () => ({ failed }));
} else {
  const calls = interactiveCalls().filter(({ time }) => time < duration);
  let waits;
  await serve([() => (waits = interact(client, calls))], () => waits);
}
