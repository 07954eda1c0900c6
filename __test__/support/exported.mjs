// What the tests of both exporters put a pool through.
import { processLimit } from 'spillway';
import { virtualClock } from './clock.mjs';
import { hold, makePool, range } from './pools.mjs';
import { countPerTurn } from './turns.mjs';

export const AWKWARD_NAMES = ['say "hi"', 'two\nlines', 'back\\slash\\n', '결제', '__proto__', 'a",kind="b"} 1\n', ''];

/** One pool for each awkward name, which has run one task of the kind of that name. */
export async function awkwardPools(register) {
  for (const name of AWKWARD_NAMES) {
    const pool = makePool({ name });
    register(pool);
    await pool.run(() => {}, { kind: name });
  }
}

/**
 * On a pool of one slot and one place. Kind 'read': one task runs for 2 s, one waits for those 2 s and fails twice
 * in 0.5 s, and one is refused. Kind 'write': one task is left running, and one has waited for 3 s.
 */
export async function workload(pool, clock) {
  const first = hold(pool, { kind: 'read' });
  const retry = { retries: 1, delay: 500, jitter: false };
  pool.offer(() => Promise.reject(new Error('down')), { kind: 'read', retry });
  pool.offer(() => {}, { kind: 'read' });
  await clock.advance(2000);
  first.finish();
  await clock.advance(500);
  hold(pool, { kind: 'write' });
  hold(pool, { kind: 'write' });
  await clock.advance(3000);
}

/** A task of kind 'stuck' overruns its timeout and then the pool's `abortGrace`, which must be 0. */
export async function abandonOne(pool, clock) {
  hold(pool, { kind: 'stuck', timeout: 10 });
  await clock.advance(20);
}

const QUOTA = 'tokens "in"\n';
// A name keeps what it has spent for as long as the process lives.
let sharedLimits = 0;

/** Four pools, each held back by something else for 2 s. Every key has 'tenant' in it. Returns the figures. */
export async function limitedPools(t, register) {
  const clock = virtualClock(t);
  const quotas = { [QUOTA]: { limit: 100, interval: 60_000 } };
  const shared = processLimit(`api ${++sharedLimits}`, { concurrency: 3, quotas });
  const breaker = { openFor: 60_000 };
  const metered = makePool({ name: 'metered', concurrency: 5, maxQueue: 2, quotas });
  const broken = makePool({ name: 'broken', breaker });
  const keyed = makePool({ name: 'keyed', breaker: { ...breaker, per: 'key' } });
  const member = makePool({ name: 'member', concurrency: 9, shared });
  for (const pool of [metered, broken, keyed, member]) register(pool);

  const fail = () => Promise.reject(new Error('down'));
  for (let n = 0; n < 50; n++) {
    await Promise.allSettled([broken.run(fail), keyed.run(fail, { key: 'tenant 1' })]);
  }
  broken.cooldown(5000);
  for (const key of ['tenant 2', 'tenant 3']) keyed.cooldown(5000, { key });
  for (let n = 0; n < 4; n++) hold(metered, { kind: 'chat', cost: { [QUOTA]: 70 } });
  const members = range(2).map(() => hold(member, { weight: 2, cost: { [QUOTA]: 30 } }));
  t.after(async () => {
    member.clear();
    members[0].finish();
    await shared.close();
  });
  await clock.advance(2000);
  return figuresOf({ pool: 'member', shared: shared.name });
}

const figure = (prometheus, opentelemetry, labels, value, inTwo) => ({
  prometheus,
  opentelemetry,
  labels,
  value,
  inTwo,
});

/** What `limitedPools` shows. `inTwo` is for a cluster of two workers, where that is not twice the value. */
const figuresOf = (member) => [
  figure('kind_tasks_running', 'kind.task.running', { pool: 'metered', kind: 'chat' }, 1),
  figure('kind_tasks_queued', 'kind.task.queued', { pool: 'metered', kind: 'chat' }, 2),
  figure('blocked_seconds_total', 'task.blocked_time', { pool: 'metered', blocker: 'quota' }, 4),
  figure('tasks_turned_away_total', 'task.turned_away', { pool: 'metered', blocker: 'quota' }, 1),
  figure('tasks_turned_away_total', 'task.turned_away', { pool: 'metered', blocker: 'rate' }, 0),
  figure('quota_limit', 'quota.limit', { pool: 'metered', quota: QUOTA }, 100),
  figure('quota_used', 'quota.used', { pool: 'metered', quota: QUOTA }, 70),
  figure('cooldown_remaining_seconds', 'cooldown.remaining', { pool: 'broken' }, 3, 3),
  figure('cooldown_keys', 'cooldown.keys', { pool: 'keyed' }, 2),
  figure('breaker_state', 'breaker.state', { pool: 'broken', state: 'open' }, 1),
  figure('breaker_state', 'breaker.state', { pool: 'broken', state: 'closed' }, 0),
  figure('breaker_open_keys', 'breaker.open_keys', { pool: 'keyed' }, 1),
  figure('tasks_running', 'task.running', { pool: 'member' }, 2),
  figure('tasks_awaiting_permit', 'task.awaiting_permit', { pool: 'member' }, 1),
  figure('shared_concurrency_limit', 'shared.concurrency.limit', member, 3, 3),
  figure('shared_held', 'shared.held', member, 2),
  figure('shared_available', 'shared.available', member, 1, 0),
  figure('shared_quota_limit', 'shared.quota.limit', { ...member, quota: QUOTA }, 100, 100),
  figure('shared_quota_used', 'shared.quota.used', { ...member, quota: QUOTA }, 30),
];

/** Pools that have run one task of each of 100 kinds. `reads` counts how often an exporter reads one from then on. */
export async function manyPools(count, register) {
  const pools = range(count).map((index) => makePool({ name: `pool ${index}` }));
  for (const pool of pools) {
    register(pool);
    await Promise.all(range(100).map((kind) => pool.run(() => {}, { kind: `kind ${kind}` })));
  }
  const reads = countPerTurn();
  const METRICS = Symbol.for('spillway.metrics');
  for (const pool of pools) {
    const read = pool[METRICS].bind(pool);
    pool[METRICS] = () => (reads.add(1), read());
  }
  return reads;
}
