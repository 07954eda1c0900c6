// The ways to run a drill. Each `measure(id, name)` plays it in a process of its own and gives its figures.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { startRedis } from '../../__test__/support/redis.mjs';
import { drills, sharedDrills } from './drills.mjs';
import { serveDownstream } from './http.mjs';

async function inOwnProcess(script, ...args) {
  const path = fileURLToPath(new URL(script, import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, [path, ...args], { timeout: 60_000 });
  return JSON.parse(stdout);
}

async function overHttp(id, name) {
  const server = await serveDownstream();
  try {
    return await inOwnProcess('measure.mjs', id, name, String(server.address().port));
  } finally {
    server.close();
  }
}

async function throughRedis(id) {
  const redis = await startRedis();
  try {
    return await inOwnProcess('measure-shared.mjs', id, redis.url);
  } finally {
    await redis.stop();
  }
}

// A drill mostly waits, so several can run side by side. Over a socket a wait for a core would idle the downstream.
export const transports = {
  'in-process': { drills, measure: (id, name) => inOwnProcess('measure.mjs', id, name), sideBySide: 5 },
  http: { drills, measure: overHttp, sideBySide: 2 },
  processLimit: { drills: sharedDrills, measure: (id) => inOwnProcess('measure-shared.mjs', id), sideBySide: 3 },
  redis: { drills: sharedDrills, measure: throughRedis, sideBySide: 1 },
};
