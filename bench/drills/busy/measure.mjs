// node bench/drills/busy/measure.mjs PORT new-connections|keep-alive [RATE]: loads a server on loopback.
// Prints the figures as JSON, or without a rate the server's capacity.
import { createClient } from './client.mjs';
import { capacityOf, offerLoad, warmUp } from './load.mjs';

const [port, transport, rate] = process.argv.slice(2);

const request = createClient(Number(port), { keepAlive: transport === 'keep-alive' });
await warmUp(request);
const result = rate === undefined ? await capacityOf(request) : await offerLoad(request, Number(rate), 'busy');

// Free connections would hold the process open.
process.stdout.write(JSON.stringify(result), () => process.exit());
