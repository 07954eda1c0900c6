// A pool's metrics on an OpenTelemetry meter.
import {
  type Attributes,
  type BatchObservableCallback,
  createNoopMeter,
  type Meter,
  metrics,
} from '@opentelemetry/api';
import type { Pool, TaskRecord } from 'spillway';
import { readMetrics } from './metrics.js';
import { inTurn } from './opentelemetry/in-turn.js';
import { wrongType } from './options/check.js';
import { ATTRIBUTES, checkNameIsFree, HISTOGRAMS, type Labels, SERIES, sizeOf, toSeconds } from './series.js';

const CREATORS = {
  level: 'createObservableUpDownCounter',
  highest: 'createObservableGauge',
  lowest: 'createObservableGauge',
  processLevel: 'createObservableGauge',
  total: 'createObservableCounter',
} as const;

const namesByMeter = new WeakMap<Meter, Set<string>>();

function attributesOf(pool: string, labels: Labels): Attributes {
  const attributes: Attributes = { 'spillway.pool.name': pool };
  for (const name of Object.keys(labels) as (keyof Labels)[]) attributes[ATTRIBUTES[name]] = labels[name];
  return attributes;
}

/** Gauges and counters are read from the pool at each collection. */
function observeSeries(pool: Pool, meter: Meter): () => void {
  const observed = SERIES.map(({ nature, opentelemetry: name, unit, help: description, read }) => ({
    instrument: meter[CREATORS[nature]](name, { unit, description }),
    read,
  }));
  const collect: BatchObservableCallback = (result) =>
    inTurn(() => {
      const current = readMetrics(pool);
      for (const { instrument, read } of observed) {
        for (const { value, ...labels } of read(current)) {
          // The SDK subtracts one reading from the next, so a limit of Infinity would turn into NaN for good.
          if (value !== Infinity) result.observe(instrument, value, attributesOf(current.name, labels));
        }
      }
      return sizeOf(current);
    });
  const instruments = observed.map(({ instrument }) => instrument);
  meter.addBatchObservableCallback(collect, instruments);
  return () => {
    meter.removeBatchObservableCallback(collect, instruments);
  };
}

/** OpenTelemetry has no observable histogram, so these two are fed one task at a time. */
function recordDurations(pool: Pool, meter: Meter, bounds: readonly number[]): () => void {
  const advice = { explicitBucketBoundaries: bounds.map(toSeconds) };
  const create = (which: keyof typeof HISTOGRAMS) =>
    meter.createHistogram(HISTOGRAMS[which].opentelemetry, { unit: 's', description: HISTOGRAMS[which].help, advice });
  const wait = create('wait');
  const run = create('run');
  const record = ({ pool: name, kind, submittedAt, startedAt, endedAt }: TaskRecord): void => {
    if (startedAt === undefined) return;
    const attributes = attributesOf(name, { kind });
    wait.record(toSeconds(startedAt - submittedAt), attributes);
    run.record(toSeconds(endedAt - startedAt), attributes);
  };
  pool.on('settled', record);
  return () => {
    pool.off('settled', record);
  };
}

/**
 * Exports the pool's gauges, counters, and wait and run histograms, by pool and kind. Pools that share a meter need
 * different names. The default meter comes from the global provider, so set that first. Returns the undo; until then
 * the meter holds the pool.
 */
export function registerMetrics(pool: Pool, meter: Meter = metrics.getMeter('spillway')): () => void {
  const { name, bounds } = readMetrics(pool);
  if (typeof (meter as Partial<Meter> | null)?.addBatchObservableCallback !== 'function') {
    throw wrongType('meter', 'an OpenTelemetry Meter', meter);
  }
  // Without an SDK every meter is this one object, so names on different meters would seem to clash.
  if (meter === createNoopMeter()) return () => undefined;
  const names = namesByMeter.get(meter) ?? new Set<string>();
  checkNameIsFree(name, names, 'meter');
  const stopObserving = observeSeries(pool, meter);
  const stopRecording = recordDurations(pool, meter, bounds);
  namesByMeter.set(meter, names.add(name));

  let registered = true;
  return () => {
    if (!registered) return;
    registered = false;
    names.delete(name);
    stopObserving();
    stopRecording();
  };
}

export { traceTasks } from './opentelemetry/traces.js';
