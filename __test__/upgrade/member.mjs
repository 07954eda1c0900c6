// A process with one pool on a Redis limit, from the build in the folder that it is given.
import { createRequire } from 'node:module';
import { join } from 'node:path';

const [folder, { plans, ...options }] = JSON.parse(process.argv[2]);
// A function cannot be sent to a process, so `plans` has the limits of each key that has its own.
if (plans) options.perKey = { ...options.perKey, limitsFor: (key) => plans[key] };
const { Pool, redisLimit } = createRequire(import.meta.url)(join(folder, 'dist/index.js'));
const outages = [];
const shared = redisLimit('db', options).on('unavailable', ({ message }) => outages.push(message));
const pool = new Pool({ concurrency: 100, maxQueue: Infinity, shared });
const releases = [];
let started = 0;

function runEach(count, task, taskOptions) {
  const counted = () => (started++, task());
  return Promise.all(Array.from({ length: count }, () => pool.run(counted, taskOptions ?? undefined)));
}

const eachKey = (count, taskOptions) =>
  Array.from({ length: count }, (_, index) => runEach(1, () => {}, { ...taskOptions, key: `key ${index}` }));

const actions = {
  /** Answers, when all have run, with their times on the clock that Redis uses. */
  run: (count, taskOptions) => runEach(count, Date.now, taskOptions),
  submit: (count, taskOptions) => void runEach(count, () => {}, taskOptions),
  /** These run until `release`, and may lose their lease before that. */
  hold: (count, taskOptions) =>
    void runEach(count, () => new Promise((resolve) => releases.push(resolve)), taskOptions).catch(() => {}),
  release: () => releases.splice(0).forEach((release) => release()),
  /** One task for each of that many keys. */
  runKeys: (count, taskOptions) => Promise.all(eachKey(count, taskOptions)).then(() => {}),
  submitKeys: (count, taskOptions) => void eachKey(count, taskOptions),
  /** After two calls to Redis: one may be granted permits, and the next reports their use. */
  async started() {
    for (let left = 2; left > 0; left--) await shared.stats().catch(() => {});
    return started;
  },
  outages: () => outages,
  stats: () => shared.stats(),
  update: (changes) => shared.update(changes),
  cooldown: (...args) => shared.cooldown(...args),
  clearCooldown: () => shared.clearCooldown(),
  close: () => pool.idle().then(() => shared.close()),
};

process.on('message', async ({ id, action, args }) => {
  try {
    process.send({ id, value: await actions[action](...args) });
  } catch (error) {
    process.send({ id, error: error.message });
  }
});
process.on('disconnect', () => process.exit());
