// What Redis did, by its own count.
import { setTimeout as sleep } from 'node:timers/promises';
import { sumOf } from '../lib/passes.mjs';
import { sharedNow } from '../lib/timing.mjs';

export const SCRIPTS = ['evalsha', 'eval'];

async function read(redis, sends) {
  const info = await redis.info('cpu', 'commandstats');
  const counters = { at: sharedNow(), sent: 0, inScripts: 0 };
  for (const [, command, calls] of info.matchAll(/^cmdstat_(\S+):calls=(\d+)/gm)) {
    if (command !== 'info') counters[sends.includes(command) ? 'sent' : 'inScripts'] += Number(calls);
  }
  const seconds = [...info.matchAll(/^used_cpu_(?:sys|user):([\d.]+)/gm)].map(([, text]) => Number(text));
  return { ...counters, cpuMicros: sumOf(seconds) * 1e6 };
}

/**
 * Resolves with the two ends of the measurement, and how far each counter grew between them. `sends` lists what the
 * client itself sends, because Redis counts these and the commands inside scripts together.
 */
export async function watchRedis(redis, { sends = SCRIPTS, warmUp, duration }) {
  await sleep(warmUp);
  const before = await read(redis, sends);
  await sleep(duration);
  const after = await read(redis, sends);
  const growth = (counter) => after[counter] - before[counter];
  return {
    from: before.at,
    to: after.at,
    sent: growth('sent'),
    inScripts: growth('inScripts'),
    cpuMicros: growth('cpuMicros'),
  };
}

export function perTask({ from, to, sent, inScripts, cpuMicros }, tasks) {
  if (tasks === 0) throw new Error('No task started during the measurement');
  return {
    throughput: (tasks * 1000) / (to - from),
    roundTrips: sent / tasks,
    inScripts: inScripts / tasks,
    cpuMicros: cpuMicros / tasks,
  };
}
