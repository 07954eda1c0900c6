// The ways of submitting a list, and what each must give back.
import { mapLimit, mapLimitSettled } from 'spillway';
import { sleep } from './clocks.mjs';
import { hit } from './coverage.mjs';
import { noLender } from './loans.mjs';
import { Occupancy } from './meters.mjs';
import { BATCH_KIND, itemOptions, randomCost, randomKey, randomWeight, taskOptions } from './options.mjs';
import { checkReason, Failure } from './outcomes.mjs';
import { Source } from './source.mjs';
import { Submission } from './submission.mjs';
import { fail } from './verdict.mjs';
import { Work } from './work.mjs';

const ARRAY = ['array'];
const FINITE = ['array', 'iterator'];
const ANY = ['array', 'iterator', 'async'];

/** Here the items that `weight`, `key` and `cost` are asked about are the functions. */
const asTasks = ({ items, mapper }) =>
  items.map((item, index) =>
    Object.assign((context) => mapper(item, index, context), { weight: item.weight, key: item.key, cost: item.cost }),
  );

const METHODS = {
  map: { forms: ANY, call: (it) => it.pool.map(it.source.iterable, it.mapper, it.options), take: takeValues },
  all: { forms: ARRAY, call: (it) => it.pool.all(asTasks(it), it.options), take: takeValues },
  mapSettled: {
    forms: FINITE,
    call: (it) => it.pool.mapSettled(it.source.iterable, it.mapper, it.options),
    take: takeEntries,
  },
  allSettled: { forms: ARRAY, call: (it) => it.pool.allSettled(asTasks(it), it.options), take: takeEntries },
  stream: { forms: ANY, call: (it) => it.pool.stream(it.source.iterable, it.mapper, it.options), take: takeStream },
  mapLimit: {
    forms: ANY,
    isPrivate: true,
    call: (it) => mapLimit(it.source.iterable, it.submission.limit, it.mapper, it.options),
    take: takeValues,
  },
  mapLimitSettled: {
    forms: FINITE,
    isPrivate: true,
    call: (it) => mapLimitSettled(it.source.iterable, it.submission.limit, it.mapper, it.options),
    take: takeEntries,
  },
};

export const BATCH_METHODS = Object.keys(METHODS);
export const POOL_BATCH_METHODS = BATCH_METHODS.filter((name) => !METHODS[name].isPrivate);

function checkLength(length, { items }) {
  if (length !== items.length) fail('a batch gave a wrong number of results', { length, items: items.length });
}

function checkEntry(entry, item) {
  if (entry.status === 'fulfilled') item.checkValue(entry.value);
  else checkReason(entry.reason, item.submission);
}

async function takeValues(promise, batch) {
  const values = await promise;
  checkLength(values.length, batch);
  batch.items.forEach((item, index) => item.checkValue(values[index]));
}

async function takeEntries(promise, batch) {
  const entries = await promise.catch((reason) => {
    if (!batch.source.hasFailed)
      fail('a batch that reports each outcome rejected, though its source had not failed', reason);
    throw reason;
  });
  checkLength(entries.length, batch);
  batch.items.forEach((item, index) => checkEntry(entries[index], item));
}

/** A breaker refuses these one by one. Any other batch it ends as a whole. */
const isRefusedByItem = ({ submission, options }) =>
  submission.subject.circuits?.isPerKey && typeof options.key === 'function';

async function takeStream(stream, batch) {
  await readStream(stream, batch).catch((reason) => {
    if (reason.code === 'CIRCUIT_OPEN' && isRefusedByItem(batch)) fail("one key's breaker ended a stream", reason);
    throw reason;
  });
}

async function readStream(stream, batch) {
  const { items, source, options, submission } = batch;
  const { random } = submission.round;
  const yielded = new Set();
  let isPulling = true;
  let wasCutOff = false;
  source.onRead = () => {
    // The answer to a pull takes some microtasks to get here.
    const held = source.read - yielded.size - Number(isPulling);
    if (held > options.buffer) fail('a stream read beyond its buffer', { held, buffer: options.buffer });
    if (held === options.buffer) hit('limit reached', 'buffer');
  };
  for await (const entry of stream) {
    isPulling = false;
    const isInPlace = entry.item === items[entry.index] && (!options.ordered || entry.index === yielded.size);
    if (!isInPlace || yielded.has(entry.index)) fail('a stream yielded an item twice, or out of place', entry.index);
    yielded.add(entry.index);
    checkEntry(entry, entry.item);
    wasCutOff ||= entry.reason?.code === 'CIRCUIT_OPEN';
    if (random.oneIn(40)) return hit('source', 'left');
    if (random.oneIn(6)) await sleep(random.below(4));
    isPulling = true;
  }
  checkLength(yielded.size, batch);
  if (wasCutOff && !isRefusedByItem(batch)) fail('a breaker refused an item, and not its stream', options);
}

function batchOptions(round, subject, { isPrivate, forms, take }) {
  const { random } = round;
  const options = isPrivate ? itemOptions(round, subject) : { ...taskOptions(round, subject), kind: BATCH_KIND };
  // A private pool's jitter goes on from an earlier round, which a replay does not have.
  if (isPrivate && options.retry && round.clock.isVirtual) options.retry.jitter = false;
  const perItem = (name) => (item) => {
    round.reenter(name, subject);
    if (random.oneIn(50)) throw new Failure();
    return item[name];
  };
  let done = 0;
  const onProgress = (progress) => {
    if (progress.done !== ++done) fail('progress skipped or repeated an item', progress);
    round.reenter('onProgress', subject);
  };
  if (random.oneIn(5)) options.weight = perItem('weight');
  if (random.oneIn(3)) options.onProgress = onProgress;
  if (!isPrivate && random.oneIn(subject.circuits?.isPerKey ? 2 : 5)) options.key = perItem('key');
  if (!isPrivate && subject.allowances.takesCosts && random.oneIn(3)) options.cost = perItem('cost');
  if (!isPrivate) options.concurrency = random.pick([undefined, 1, 2, 6]);
  if (take === takeValues) options.onError = random.pick([undefined, 'abort', 'drain']);
  if (!isPrivate && forms !== ARRAY) options.buffer = random.pick([undefined, 1, 4]);
  if (take === takeStream) options.ordered = random.oneIn(2);
  return options;
}

/** Whether an item may pass an earlier one that its key holds back. That takes more than one item in view. */
function mayOvertake(subject, { take }, options, form) {
  if (typeof options.key !== 'function' || !subject.hasKeys) return false;
  // So are those that have a slot, and await a permit or the end of a cooldown. Their keys may fill up meanwhile.
  if (subject.shared || subject.allowances.hasCooldowns) return true;
  if (take === takeStream) return options.buffer !== 1;
  return form === 'array' || options.buffer > 1;
}

/** Of two items that have their slots, a cooldown may catch the first, and end before the second is called. */
const mayHaveBeenPassed = ({ round, subject, submittedAt }) =>
  !round.clock.isVirtual && subject?.wasCoolingSince(submittedAt);

export function submitBatch(round, chosen, name) {
  const { random } = round;
  hit('call', name);
  const method = METHODS[name];
  const subject = method.isPrivate ? undefined : chosen;
  const options = batchOptions(round, chosen, method);
  const submission = new Submission(round, subject, name, options);
  submission.limit = method.isPrivate ? 1 + random.below(8) : (options.concurrency ?? Infinity);
  submission.occupancy = new Occupancy('batch', noLender);

  const ofItem = (option, draw) => (typeof option === 'function' ? draw(random) : option);
  const makeItem = () =>
    new Work(
      submission,
      ofItem(options.weight, randomWeight),
      ofItem(options.key, randomKey),
      ofItem(options.cost, randomCost),
    );
  const items = Array.from({ length: random.below(random.oneIn(30) ? 150 : 14) }, makeItem);
  const form = random.pick(method.forms);
  const source = new Source(submission, items, form);
  const isOrderedByKey = mayOvertake(subject, method, options, form);
  const latestIndexes = new Map();
  const mapper = (item, index, context) => {
    if (context.attempt === 1) {
      const line = isOrderedByKey ? item.key : undefined;
      const latestIndex = latestIndexes.get(line) ?? -1;
      if (item !== items[index] || (index <= latestIndex && !mayHaveBeenPassed(submission)))
        fail('an item started out of order', {
          index,
          latestIndex,
          keys: items.map(({ key }) => key),
          name,
          form,
          options,
          pool: subject?.options,
        });
      latestIndexes.set(line, index);
      round.tasks++;
    }
    return item.attempt(context);
  };

  const batch = { pool: subject?.pool, submission, items, source, mapper, options };
  if (subject) subject.ledger.offered += items.length;
  const answer = submission.follow(
    () => method.take(method.call(batch), batch).catch((reason) => checkReason(reason, submission)),
    () => {
      if (!source.isFinished) fail('a source was left open', { name, options });
      subject?.ledger.addBatch(submission, items, source.read);
    },
  );
  if (subject) subject.knowsBatchKind = true;
  return answer;
}
