// One pool's tasks as their callers counted them, to hold against its events and its statistics.
import { hit } from './coverage.mjs';
import { BATCH_KIND } from './options.mjs';
import { OUTCOMES, REFUSED_OR_CANCELLED } from './outcomes.mjs';
import { fail } from './verdict.mjs';

const noOutcomes = () => Object.fromEntries(OUTCOMES.map((outcome) => [outcome, 0]));
const sumOf = (totals) => OUTCOMES.reduce((sum, outcome) => sum + totals[outcome], 0);

function checkBetween(what, count, least, most = least) {
  if (!(count >= least && count <= most)) fail(`${what} does not add up`, { count, least, most });
}

export class Ledger {
  /** Tasks, and items whether or not they were read. */
  offered = 0;
  retriesCalled = 0;
  retryEvents = 0;
  abandonWarnings = 0;
  #hasListeners;
  #tasks = noOutcomes();
  #refusedOrCancelled = 0;
  /** A caller cannot tell whether an item that was never called had a slot, so it knows only bounds. */
  #items = { least: 0, most: 0, mostFulfilled: 0 };
  /** By the `settled` events, for each kind. */
  #recorded = new Map();
  /** Tasks that may have been stopped between the grant of a retry and its call. */
  #mayHaveLostRetry = 0;
  /** Tasks whose retry may have been announced, and then given up for a breaker or as too late for its deadline. */
  #mayHaveBeenCutOff = 0;

  constructor(hasListeners) {
    this.#hasListeners = hasListeners;
  }

  addTask(submission, told, attempts) {
    const { records, retries } = submission;
    let outcome = told;
    if (told === REFUSED_OR_CANCELLED) {
      if (!this.#hasListeners) return void this.#refusedOrCancelled++;
      outcome = records[0]?.outcome === 'refused' ? 'refused' : 'cancelled';
    }
    hit('outcome', outcome);
    this.#tasks[outcome]++;
    if (attempts > 0 && attempts <= retries && outcome !== 'fulfilled') this.#noteUnusedRetry(submission, outcome);
    if (!this.#hasListeners) return;
    if (records.length !== 1) fail('a task did not settle exactly once', { outcome, attempts, records });
    if (records[0].outcome !== outcome || records[0].attempts !== attempts) {
      fail("a `settled` event disagrees with the task's caller", { outcome, attempts, records });
    }
    this.#record(records);
  }

  addBatch({ records, retries }, items, read) {
    const count = (holds) => items.filter(holds).length;
    // A batch that ends before its first item is one task.
    const least = Math.max(
      1,
      count(({ attempts }) => attempts > 0),
    );
    const most = Math.max(1, read);
    this.#items.least += least;
    this.#items.most += most;
    this.#items.mostFulfilled += items.length === 0 ? 1 : count(({ hasReturned }) => hasReturned);
    this.#mayHaveLostRetry += count(({ attempts }) => attempts > 0 && attempts <= retries);
    if (!this.#hasListeners) return;
    checkBetween("the number of a batch's `settled` events", records.length, least, most);
    const attemptsOf = (list) => list.reduce((sum, { attempts }) => sum + attempts, 0);
    checkBetween("the attempts in a batch's `settled` events", attemptsOf(records), attemptsOf(items));
    this.#record(records);
  }

  /** For a pool that is idle. */
  check({ totals, kinds, running, queued }) {
    checkBetween('what an idle pool holds', running + queued, 0);
    checkBetween('totals.submitted', totals.submitted, sumOf(totals));
    const items = kinds[BATCH_KIND]?.totals ?? noOutcomes();
    for (const outcome of OUTCOMES) {
      const unclear = outcome === 'refused' || outcome === 'cancelled' ? this.#refusedOrCancelled : 0;
      const known = this.#tasks[outcome];
      checkBetween(`totals.${outcome}`, totals[outcome] - items[outcome], known, known + unclear);
    }
    checkBetween('the number of tasks', sumOf(totals) - sumOf(items), sumOf(this.#tasks) + this.#refusedOrCancelled);
    checkBetween('the number of items', sumOf(items), this.#items.least, this.#items.most);
    checkBetween('the number of fulfilled items', items.fulfilled, 0, this.#items.mostFulfilled);
    checkBetween('totals.retries', totals.retries, this.retriesCalled, this.retriesCalled + this.#mayHaveLostRetry);
    checkBetween('totals.abandoned', totals.abandoned, this.abandonWarnings);
    if (kinds.other) hit('seen', 'otherKind');
    if (this.#hasListeners) this.#checkEvents(kinds);
  }

  #noteUnusedRetry({ subject: { circuits, allowances }, hasDeadline }, outcome) {
    // A retry has been granted by the time that a cooldown catches it.
    if (outcome !== 'failed' || (circuits?.refuses && allowances.hasCooldowns)) this.#mayHaveLostRetry++;
    else if (circuits?.refuses || hasDeadline) this.#mayHaveBeenCutOff++;
  }

  #checkEvents(kinds) {
    const { retryEvents, retriesCalled } = this;
    const most = retriesCalled + this.#mayHaveLostRetry + this.#mayHaveBeenCutOff;
    checkBetween('the number of `retry` events', retryEvents, retriesCalled, most);
    for (const [kind, { totals }] of Object.entries(kinds)) {
      const recorded = this.#recorded.get(kind) ?? noOutcomes();
      for (const outcome of OUTCOMES) checkBetween(`${outcome} of kind '${kind}'`, totals[outcome], recorded[outcome]);
    }
  }

  #record(records) {
    for (const { kind, outcome } of records) {
      if (!this.#recorded.has(kind)) this.#recorded.set(kind, noOutcomes());
      this.#recorded.get(kind)[outcome]++;
    }
  }
}
