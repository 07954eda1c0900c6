// Everything that is done to a shared limit. A permit may outlast the limit that it was given under, so no update goes
// above the limits that the script checks, except the one that replaces `perKey`.
import { sleep } from './clocks.mjs';
import { hit } from './coverage.mjs';
import { randomKey, sharedKeyLimits } from './options.mjs';
import { SharedKeys } from './shared-keys.mjs';
import { submitTask } from './tasks.mjs';

const lowered = (random, limit) => Math.max(1, limit - random.pick([0, 0, 1, 2]));
const lowerRate = (random, rate) => rate && { ...rate, limit: lowered(random, rate.limit) };
const lowerQuotas = (random, quotas = {}) =>
  Object.fromEntries(Object.entries(quotas).map(([name, rate]) => [name, lowerRate(random, rate)]));

const CONTROLS = {
  update: ({ random }, { handle, whole }) => handle.update({ concurrency: lowered(random, whole.concurrency) }),
  stats: (_round, { handle }) => handle.stats(),
  close(_round, shared) {
    shared.isClosed = true;
    return shared.handle.close();
  },
  lowerQuotas: ({ random }, { handle, whole }) => handle.update({ quotas: lowerQuotas(random, whole.quotas) }),
  lowerKeys({ random }, { handle, whole }) {
    const { concurrency, rate, quotas, ...others } = whole.keys.perKey;
    const limits = { rate: lowerRate(random, rate), quotas: lowerQuotas(random, quotas) };
    return handle.update({ perKey: { ...others, ...limits, concurrency: lowered(random, concurrency) } });
  },
  /** Half of the time with a spell of no `perKey` at all. */
  async replaceKeys(round, shared) {
    const { random } = round;
    const { handle, whole } = shared;
    const { fair, limitsFor } = whole.keys.perKey;
    const perKey = { ...sharedKeyLimits(round), fair, limitsFor };
    whole.keys = undefined;
    for (const member of whole.members) member.forgetKeys();
    if (random.oneIn(2)) {
      shared.hit('removeKeys');
      await handle.update({ perKey: null });
      await sleep(random.below(5));
    }
    if (shared.isClosed) return;
    await handle.update({ perKey });
    await whole.untilAllHaveHeard();
    whole.keys = new SharedKeys(perKey);
  },
  cooldown: (round, shared) => coolDown(round, shared, undefined),
  keyCooldown: (round, shared) => coolDown(round, shared, randomKey(round.random)),
};

async function coolDown(round, shared, key) {
  const { random, clock } = round;
  const { handle, whole } = shared;
  const { keys } = whole;
  const duration = random.below(random.oneIn(3) ? 120 : 10);
  const until = clock.now() + duration;
  shared.cooldowns.note(until, key);
  await handle.cooldown(duration, { key });
  await whole.untilAllHaveHeard();
  if (key !== undefined && whole.keys !== keys) return;
  for (const member of whole.members.filter((other) => other !== shared)) {
    member.heardCooldowns.note(until, key);
    // A pool that is full would seldom be given a task in time.
    submitTask(round, member.subject, 'run', { key, priority: 2 });
  }
}

export function controlShared(round, shared) {
  const { random } = round;
  const { quotas, keys, hasCooldowns } = shared.whole;
  const ofFeatures = [
    quotas && 'lowerQuotas',
    keys && (random.oneIn(3) ? 'replaceKeys' : 'lowerKeys'),
    hasCooldowns && 'cooldown',
    hasCooldowns && keys && 'keyCooldown',
  ].filter(Boolean);
  const name = !shared.isLasting && random.oneIn(30) ? 'close' : random.pick(['update', 'stats', ...ofFeatures]);
  if (ofFeatures.includes(name)) shared.hit(name);
  else hit('shared', name);
  round.await(`the shared limit's ${name}`, CONTROLS[name](round, shared));
}
