// A pool's waits and attempts as OpenTelemetry spans. The pool calls all of this in the submitter's context.
import { type Attributes, context, type Span, SpanStatusCode, trace, type Tracer } from '@opentelemetry/api';
import { type Pool, PoolError } from 'spillway';
import { type Ending, TRACE, type TracedTask, type Tracing } from '../internal.js';
import { wrongType } from '../options/check.js';

/** OpenTelemetry's `error.type` for an error that has none. */
const OTHER = '_OTHER';

function attributesOf({ pool, kind, priority, attempt, id, key }: TracedTask): Attributes {
  const attributes: Attributes = {
    'spillway.pool.name': pool,
    'spillway.task.kind': kind,
    'spillway.task.priority': priority,
    'spillway.task.attempt': attempt,
  };
  if (id !== undefined) attributes['spillway.task.id'] = id;
  if (key !== undefined) attributes['spillway.task.key'] = key;
  return attributes;
}

/** A task may throw anything, even an object whose getters throw. */
function readError(error: unknown): { code?: string; type: string; message?: string } {
  try {
    if (error instanceof PoolError) return { code: error.code, type: error.code, message: error.message };
    if (typeof error === 'string') return { type: OTHER, message: error };
    const { name, message, constructor } = error as Partial<Error>;
    if (typeof name !== 'string' || typeof message !== 'string') return { type: OTHER };
    // Many subclasses leave `name` as it is.
    return { type: (name === 'Error' && constructor?.name) || name, message };
  } catch {
    return { type: OTHER };
  }
}

function noteEnding(span: Span, { outcome, error }: Ending): void {
  span.setAttribute('spillway.task.outcome', outcome);
  if (outcome === 'fulfilled') return;
  const { code, type, message } = readError(error);
  if (code !== undefined) span.setAttribute('spillway.error.code', code);
  if (outcome === 'cancelled') return;
  span.setAttribute('error.type', type);
  span.setStatus({ code: SpanStatusCode.ERROR, ...(message !== undefined && { message }) });
}

function tracingOn(tracer: Tracer): Tracing {
  return {
    wait(task, duration, blockedBy, ending) {
      // It found a free slot. An empty span would only double the size of a trace.
      if (task.attempt === 1 && blockedBy === undefined && ending === undefined) return;
      const attributes = attributesOf(task);
      if (blockedBy !== undefined) attributes['spillway.blocker'] = blockedBy;
      const endTime = Date.now();
      const span = tracer.startSpan(`wait ${task.pool}`, { attributes, startTime: endTime - duration });
      if (ending !== undefined) noteEnding(span, ending);
      span.end(endTime);
    },
    attempt(task) {
      const span = tracer.startSpan(`run ${task.pool}`, { attributes: attributesOf(task) });
      return {
        within: (call) => context.with(trace.setSpan(context.active(), span), call),
        end(ending) {
          noteEnding(span, ending);
          span.end();
        },
      };
    },
  };
}

/**
 * Makes a span for each wait and each attempt, under the submitter's span. A task's own spans go under its attempt,
 * and a task that is turned away has a span that says why. Spans hold the task's `id` and `key`. A pool has one tracer
 * at a time. Returns the undo; attempts that have begun still end their spans.
 */
export function traceTasks(pool: Pool, tracer: Tracer = trace.getTracer('spillway')): () => void {
  const start = (pool as { [TRACE]?: (tracing: Tracing) => () => void } | undefined)?.[TRACE];
  if (start === undefined) throw wrongType('pool', 'a Pool', pool);
  if (typeof (tracer as Partial<Tracer> | null)?.startSpan !== 'function') {
    throw wrongType('tracer', 'an OpenTelemetry Tracer', tracer);
  }
  return start.call(pool, tracingOn(tracer));
}
