// The gauges and counters that both exporters publish, and the rule that keeps one pool's series apart from another's.
import type { Metrics } from './internal.js';
import { describe } from './options/check.js';

export interface Point {
  value: number;
  kind?: string;
  outcome?: string;
}

export interface Series {
  /** A level adds up across pools and replicas; an age does not; a total only grows. */
  nature: 'level' | 'age' | 'total';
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
    nature: 'age',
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
];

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
