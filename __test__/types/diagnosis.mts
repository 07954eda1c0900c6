// Compiled against the committed declarations, and never run.
import { trace } from '@opentelemetry/api';
import { type Blocker, Pool, PoolError, type TaskInfo } from 'spillway';
import { traceTasks } from 'spillway/opentelemetry';
import { typeOf } from './same.mjs';

const pool = new Pool({ concurrency: 2, maxQueue: 9 });

await pool.run(() => 1, { id: 'a' });
await pool.map([1], (item) => item, { id: undefined });
await pool.acquire({ id: 'a' });
typeOf(pool.setPriority('a', 1)).is<number>();
typeOf(pool.inspect({ limit: 5 })).is<{ running: TaskInfo[]; waiting: TaskInfo[] }>();
typeOf(pool.inspect().running[0]!.state).is<'waiting' | 'running' | 'backing-off' | 'overrunning'>();
pool.on('settled', ({ id }) => typeOf(id).is<string | undefined>());
pool.on('retry', ({ id }) => typeOf(id).is<string | undefined>());

const error = new PoolError('QUEUE_FULL', { id: 'a', blockedBy: 'rate' });
typeOf([error.id, error.key]).is<(string | undefined)[]>();
typeOf(error.kind).is<string>();
typeOf(error.waitedMs).is<number>();
typeOf(error.blockedBy).is<Blocker | undefined>();
typeOf(error.cause).is<unknown>();

const stats = pool.stats();
typeOf(stats.blockedBy.rate).is<{ waitedMs: number; turnedAway: number }>();
typeOf(stats.quotas).is<Record<string, { limit: number; used: number }>>();
typeOf(stats.shared?.available).is<boolean | undefined>();
typeOf(stats.kinds['read']?.queued).is<number | undefined>();

typeOf(traceTasks(pool)).is<() => void>();
traceTasks(pool, trace.getTracer('shop'));

// @ts-expect-error -- an id is a string
await pool.run(() => 1, { id: 7 });
// @ts-expect-error -- the priority is needed
pool.setPriority('a');
// @ts-expect-error -- the details of an error are fixed
error.waitedMs = 0;
// @ts-expect-error -- a provider is no tracer
traceTasks(pool, trace.getTracerProvider());
