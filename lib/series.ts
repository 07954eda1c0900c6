// The gauges and counters that both exporters publish, and the rule that keeps one pool's series apart from another's.
import type { Metrics } from './internal.js';
import { CIRCUITS } from './observe/names.js';
import { describe } from './options/check.js';

/** Each label, and its name as an OpenTelemetry attribute. A task's key is never one: there is no bound on keys. */
export const ATTRIBUTES = {
  kind: 'spillway.task.kind',
  outcome: 'spillway.task.outcome',
  blocker: 'spillway.blocker',
  quota: 'spillway.quota.name',
  state: 'spillway.breaker.state',
  shared: 'spillway.shared.name',
} as const;

export type Labels = { [Name in keyof typeof ATTRIBUTES]?: string };

export interface Point extends Labels {
  value: number;
}

export interface Series {
  /**
   * How readings combine. level: they add up over pools and replicas. total: so do these, and each only grows.
   * highest, lowest: they do not add up, and that one stands for all. processLevel: each pool repeats the figure of its
   * process, so it adds up over replicas only.
   */
  nature: 'level' | 'total' | 'highest' | 'lowest' | 'processLevel';
  prometheus: string;
  opentelemetry: string;
  /** As OpenTelemetry writes it. */
  unit: string;
  help: string;
  read: (metrics: Metrics) => Point[];
}

export const toSeconds = (ms: number): number => ms / 1000;

const NOT_OUTCOMES = new Set(['submitted', 'retries', 'abandoned']);

const totalByKind =
  (name: 'submitted' | 'retries' | 'abandoned') =>
  ({ kinds }: Metrics): Point[] =>
    kinds.map(({ kind, totals }) => ({ kind, value: totals[name] }));

const totalByOutcome = ({ kinds }: Metrics): Point[] =>
  kinds.flatMap(({ kind, totals }) =>
    Object.entries(totals)
      .filter(([name]) => !NOT_OUTCOMES.has(name))
      .map(([outcome, value]) => ({ kind, outcome, value })),
  );

const levelByKind =
  (name: 'running' | 'queued') =>
  ({ kinds }: Metrics): Point[] =>
    kinds.map(({ kind, [name]: value }) => ({ kind, value }));

const byQuota = (quotas: Metrics['quotas'], name: 'limit' | 'used'): Point[] =>
  Object.entries(quotas).map(([quota, { [name]: value }]) => ({ quota, value }));

const ofShared =
  (read: (shared: NonNullable<Metrics['shared']>) => Point[]) =>
  ({ shared }: Metrics): Point[] =>
    shared ? read(shared).map((point) => ({ shared: shared.name, ...point })) : [];

export const SERIES: readonly Series[] = [
  {
    nature: 'level',
    prometheus: 'spillway_concurrency_limit',
    opentelemetry: 'spillway.concurrency.limit',
    unit: '{slot}',
    help: 'Slots in the pool.',
    read: ({ concurrency }) => [{ value: concurrency }],
  },
  {
    nature: 'level',
    prometheus: 'spillway_queue_limit',
    opentelemetry: 'spillway.queue.limit',
    unit: '{task}',
    help: 'Places in the queue.',
    read: ({ maxQueue }) => [{ value: maxQueue }],
  },
  {
    nature: 'level',
    prometheus: 'spillway_tasks_running',
    opentelemetry: 'spillway.task.running',
    unit: '{task}',
    help: 'Tasks that hold a slot.',
    read: ({ running }) => [{ value: running }],
  },
  {
    nature: 'level',
    prometheus: 'spillway_tasks_queued',
    opentelemetry: 'spillway.task.queued',
    unit: '{task}',
    help: 'Tasks that wait for a slot.',
    read: ({ queued }) => [{ value: queued }],
  },
  {
    nature: 'highest',
    prometheus: 'spillway_oldest_wait_seconds',
    opentelemetry: 'spillway.queue.oldest_wait',
    unit: 's',
    help: 'How long the oldest waiter has waited, or 0 with none.',
    read: ({ oldestWait }) => [{ value: toSeconds(oldestWait) }],
  },
  {
    nature: 'total',
    prometheus: 'spillway_tasks_submitted_total',
    opentelemetry: 'spillway.task.submitted',
    unit: '{task}',
    help: 'Tasks submitted, refused ones included.',
    read: totalByKind('submitted'),
  },
  {
    nature: 'total',
    prometheus: 'spillway_tasks_settled_total',
    opentelemetry: 'spillway.task.settled',
    unit: '{task}',
    help: 'Tasks that have ended, by outcome.',
    read: totalByOutcome,
  },
  {
    nature: 'total',
    prometheus: 'spillway_retries_total',
    opentelemetry: 'spillway.task.retries',
    unit: '{retry}',
    help: 'Retries of failed attempts.',
    read: totalByKind('retries'),
  },
  {
    nature: 'total',
    prometheus: 'spillway_tasks_abandoned_total',
    opentelemetry: 'spillway.task.abandoned',
    unit: '{task}',
    help: 'Tasks that lost their slot because they still ran after abortGrace.',
    read: totalByKind('abandoned'),
  },
  {
    nature: 'level',
    prometheus: 'spillway_tasks_awaiting_permit',
    opentelemetry: 'spillway.task.awaiting_permit',
    unit: '{task}',
    help: 'Of the tasks that hold a slot, those that only await a shared permit.',
    read: ({ awaitingPermit }) => [{ value: awaitingPermit }],
  },
  {
    nature: 'level',
    prometheus: 'spillway_kind_tasks_running',
    opentelemetry: 'spillway.kind.task.running',
    unit: '{task}',
    help: 'Tasks that hold a slot, by kind.',
    read: levelByKind('running'),
  },
  {
    nature: 'level',
    prometheus: 'spillway_kind_tasks_queued',
    opentelemetry: 'spillway.kind.task.queued',
    unit: '{task}',
    help: 'Tasks that wait for a slot, by kind.',
    read: levelByKind('queued'),
  },
  {
    nature: 'total',
    prometheus: 'spillway_blocked_seconds_total',
    opentelemetry: 'spillway.task.blocked_time',
    unit: 's',
    help: 'Time that tasks have waited, by what held them back.',
    read: ({ blockedBy }) =>
      Object.entries(blockedBy).map(([blocker, { waitedMs }]) => ({ blocker, value: toSeconds(waitedMs) })),
  },
  {
    nature: 'total',
    prometheus: 'spillway_tasks_turned_away_total',
    opentelemetry: 'spillway.task.turned_away',
    unit: '{task}',
    help: 'Tasks refused, evicted or expired, by what held them back.',
    read: ({ blockedBy }) =>
      Object.entries(blockedBy).map(([blocker, { turnedAway }]) => ({ blocker, value: turnedAway })),
  },
  {
    nature: 'level',
    prometheus: 'spillway_quota_limit',
    opentelemetry: 'spillway.quota.limit',
    unit: '{cost}',
    help: "What a pool's quota allows in one window.",
    read: ({ quotas }) => byQuota(quotas, 'limit'),
  },
  {
    nature: 'level',
    prometheus: 'spillway_quota_used',
    opentelemetry: 'spillway.quota.used',
    unit: '{cost}',
    help: "What is used of a pool's quota in the current window.",
    read: ({ quotas }) => byQuota(quotas, 'used'),
  },
  {
    nature: 'highest',
    prometheus: 'spillway_cooldown_remaining_seconds',
    opentelemetry: 'spillway.cooldown.remaining',
    unit: 's',
    help: 'What is left of the cooldown of the pool or its shared limit, or 0 with none.',
    read: ({ cooldown }) => [{ value: toSeconds(cooldown.remainingMs) }],
  },
  {
    nature: 'level',
    prometheus: 'spillway_cooldown_keys',
    opentelemetry: 'spillway.cooldown.keys',
    unit: '{key}',
    help: 'Keys that have a cooldown of their own.',
    read: ({ cooldown }) => [{ value: cooldown.keys }],
  },
  {
    nature: 'level',
    prometheus: 'spillway_breaker_state',
    opentelemetry: 'spillway.breaker.state',
    unit: '{breaker}',
    help: '1 for the state that the breaker is in, and 0 for the others.',
    read: ({ breaker }) =>
      breaker ? CIRCUITS.map((state) => ({ state, value: Number(state === breaker.state) })) : [],
  },
  {
    nature: 'level',
    prometheus: 'spillway_breaker_open_keys',
    opentelemetry: 'spillway.breaker.open_keys',
    unit: '{key}',
    help: 'Keys whose breaker is open or half-open.',
    read: ({ breaker }) => (breaker ? [{ value: breaker.openKeys }] : []),
  },
  {
    nature: 'highest',
    prometheus: 'spillway_shared_concurrency_limit',
    opentelemetry: 'spillway.shared.concurrency.limit',
    unit: '{slot}',
    help: 'Slots in the shared limit, for all its members together.',
    read: ofShared(({ concurrency }) => [{ value: concurrency }]),
  },
  {
    nature: 'level',
    prometheus: 'spillway_shared_held',
    opentelemetry: 'spillway.shared.held',
    unit: '{slot}',
    help: 'Slots of the shared limit in which this pool runs tasks.',
    read: ofShared(({ held }) => [{ value: held }]),
  },
  {
    nature: 'lowest',
    prometheus: 'spillway_shared_available',
    opentelemetry: 'spillway.shared.available',
    unit: '',
    help: '1, or 0 while Redis is out of reach.',
    read: ofShared(({ available }) => [{ value: Number(available) }]),
  },
  {
    nature: 'highest',
    prometheus: 'spillway_shared_quota_limit',
    opentelemetry: 'spillway.shared.quota.limit',
    unit: '{cost}',
    help: 'What a shared quota allows in one window, for all its members together.',
    read: ofShared(({ quotas }) => byQuota(quotas, 'limit')),
  },
  {
    nature: 'processLevel',
    prometheus: 'spillway_shared_quota_used',
    opentelemetry: 'spillway.shared.quota.used',
    unit: '{cost}',
    help: 'What this process, over all its pools, has used of a shared quota in the current window.',
    read: ofShared(({ quotas }) => byQuota(quotas, 'used')),
  },
];

/** About how many points `SERIES` gives for a pool. */
export const sizeOf = ({ kinds }: Metrics): number => 30 + 12 * kinds.length;

export const HISTOGRAMS = {
  wait: {
    prometheus: 'spillway_task_wait_seconds',
    opentelemetry: 'spillway.task.wait.duration',
    help: 'Time from submission to start, of the tasks that started.',
  },
  run: {
    prometheus: 'spillway_task_run_seconds',
    opentelemetry: 'spillway.task.run.duration',
    help: 'Time from start to end, over all attempts and the pauses between them.',
  },
} as const;

/** The name is all that tells two pools' series apart, so a second pool would duplicate or overwrite the first. */
export function checkNameIsFree(name: string, taken: { has: (name: string) => boolean }, place: string): void {
  if (!taken.has(name)) return;
  throw new Error(
    `Expected the pool's \`name\` to be new to this ${place}, got ${describe(name)} again. ` +
      'Give each pool its own name, or undo the earlier registration first.',
  );
}
