import { Pool } from 'spillway';
import { Allowances } from './allowances.mjs';
import { hit } from './coverage.mjs';
import { Ledger } from './ledger.mjs';
import { History, Occupancy, RateLog } from './meters.mjs';
import { HEAVIEST, poolOptions } from './options.mjs';
import { Failure } from './outcomes.mjs';
import { submitter } from './submission.mjs';
import { fail } from './verdict.mjs';

const BUDGET_WINDOW = 10_000;

let poolsMade = 0;

/** A pool with random options, and the script's own view of its limits. */
export class Subject {
  /** Submissions whose callers have no answer yet. */
  open = new Set();
  /** Until then, many kinds could crowd the batches' out. */
  knowsBatchKind = false;
  #wasClosed = false;
  #occupancy = new Occupancy('pool');
  #firstAttempts = 0;
  /** Where `limits` stood when every decision had last been carried out. No first attempt starts under an older one. */
  #restPosition = 0;

  /** A lasting pool is never closed, so whatever it leaks shows. */
  constructor(round, { shared, isLasting = false, overrides }) {
    const { random } = round;
    const options = { ...poolOptions(random), ...overrides, name: `pool ${poolsMade++}`, shared: shared?.handle };
    if (options.adaptive && random.oneIn(2)) options.adaptive.isOverload = () => this.#isOverload();
    this.allowances = new Allowances(random, options);
    if (this.allowances.overrides) options.perKey = { ...options.perKey, limitsFor: (key) => this.#limitsFor(key) };
    this.options = options;
    this.pool = new Pool(options);
    this.shared = shared;
    this.isLasting = isLasting;
    // Without listeners, commands cross in larger batches.
    const hasListeners = !random.oneIn(3);
    this.ledger = new Ledger(hasListeners);
    this.hasLiveLimits = random.oneIn(2);
    this.hasManyKinds = !isLasting && random.oneIn(6);
    this.bornAt = round.clock.now();
    this.rateLog = options.rate && new RateLog('rate', options.rate);
    this.pool.on('concurrency', (event) => this.#onConcurrency(event));
    if (hasListeners) this.#listen();
    this.join(round);
  }

  join(round) {
    const { options, pool } = this;
    this.round = round;
    this.limits = new History(pool.concurrency);
    this.#restPosition = 0;
    this.longestQueue = pool.maxQueue;
    this.byKey = new Map();
    this.allowances.forgetKeys();
    /** How many open submissions its callers put up with. */
    this.appetite = round.random.pick([4, 20, 60, 150]);
    hit('pool', options.overflow);
    hit('pool', options.order);
    if (options.abortGrace < Infinity) hit('pool', 'abortGrace');
    for (const name of ['rate', 'quotas', 'perKey', 'retryBudget', 'adaptive', 'shared'])
      if (options[name]) hit('pool', name);
    for (const name of ['fair', 'limitsFor']) if (options.perKey?.[name]) hit('pool', name);
  }

  get isClosed() {
    return this.#wasClosed || this.shared?.isClosed === true;
  }

  get takesManyKinds() {
    return this.hasManyKinds && this.knowsBatchKind;
  }

  close(options) {
    this.#wasClosed = true;
    return this.pool.close(options);
  }

  setConcurrency(concurrency) {
    // This may undo a rise that the pool has acted on and not yet announced.
    if (this.options.adaptive) this.limits.add(this.options.adaptive.max);
    this.limits.add(concurrency);
    this.pool.concurrency = concurrency;
  }

  setMaxQueue(maxQueue) {
    this.longestQueue = Math.max(this.longestQueue, maxQueue);
    this.pool.maxQueue = maxQueue;
  }

  setRate(rate) {
    this.rateLog = rate && new RateLog('rate', rate);
    this.pool.rate = rate;
  }

  /** Only for a pool that was made with some, since its callers name them. */
  setQuotas(quotas) {
    this.allowances.setQuotas(quotas);
    this.pool.quotas = quotas;
  }

  coolDown(duration, key) {
    this.allowances.noteCooldown(this.round.clock.now() + duration, key);
    this.pool.cooldown(duration, { key });
  }

  /** Checks the limits on weight, and returns the occupancies that the call has entered. */
  enter(call, { key, attempts: attempt }) {
    const { perKey } = this.options;
    const entered = [];
    const enter = (occupancy, limit) => {
      occupancy.enter(call, limit);
      entered.push(occupancy);
    };
    // A retry keeps its slot, and so does a task that a cooldown caught just before its call.
    const mayHaveHadSlot = attempt > 1 || this.allowances.hasCooldowns;
    const since = Math.max(call.submission.limitPosition, mayHaveHadSlot ? 0 : this.#restPosition);
    enter(this.#occupancy, this.limits.highestSince(since));
    if (attempt === 1) this.#firstAttempts++;
    if (this.round.random.oneIn(50)) this.#checkHasSlots();
    if (this.shared) enter(this.shared.occupancy, this.shared.concurrency);
    if (perKey && key !== undefined) {
      if (!this.byKey.has(key)) this.byKey.set(key, new Occupancy('key'));
      enter(this.byKey.get(key), this.allowances.limitsOf(key).concurrency);
    }
    this.allowances.countStart(call, key, this.round.clock.now());
    return entered;
  }

  /** Checks the limits on starts. */
  countStart(submission, attempt, notBefore) {
    const now = this.round.clock.now();
    // What was submitted under an earlier rate may have been let through by it.
    if (submission.rateLog === this.rateLog) this.rateLog?.start(notBefore, now);
    this.shared?.rateLog?.start(notBefore, now);
    if (attempt === 1) return;
    hit('seen', 'retry');
    const retries = ++this.ledger.retriesCalled;
    const budget = this.options.retryBudget;
    if (!budget || now - this.bornAt >= BUDGET_WINDOW) return;
    const reserve = (budget.minPerSecond * BUDGET_WINDOW) / 1000;
    const allowed = budget.ratio * this.#firstAttempts + reserve;
    if (retries > Math.min(Math.ceil(allowed), budget.ratio * this.ledger.offered + reserve))
      fail('a retry was made above the budget', { retries, allowed });
    if (retries + 1 > allowed) hit('limit reached', 'retryBudget');
  }

  /** Only when every decision has been carried out, so that a task that is not called or answered is waiting. */
  checkAtRest() {
    this.#restPosition = this.limits.position;
    this.#checkQueues();
    this.#checkNoSlotIsIdle();
  }

  #checkHasSlots() {
    const { running } = this.pool;
    const calls = this.#occupancy.holders.length;
    if (calls > running) fail('a task ran without a slot', { calls, running });
  }

  /** For a pool in which nothing but its own slots can hold a task back. */
  #checkNoSlotIsIdle() {
    const { pool } = this;
    if (pool.quotas || this.allowances.hasCooldowns) return;
    if (this.shared || this.options.perKey || pool.rate || pool.paused || pool.queued === 0) return;
    const weightOf = ({ options }) => (typeof options?.weight === 'function' ? HEAVIEST : (options?.weight ?? 1));
    const heaviest = Math.max(1, ...[...this.open].map(weightOf), ...this.#occupancy.weights);
    const { running, queued, concurrency } = pool;
    // `running` counts tasks, not their weight.
    if ((running + 1) * heaviest <= concurrency)
      fail('a slot was idle beside a waiter', { running, queued, concurrency });
    if (heaviest === 1) hit('seen', 'everySlotBusy');
  }

  #checkQueues() {
    const waiters = [...this.open].map(({ work }) => work).filter((work) => work?.attempts === 0);
    const check = (name, length, most) => {
      if (length > most) fail(`the ${name} is longer than its bound`, { length, most, options: this.options });
      if (length === most && most > 0) hit('limit reached', name);
    };
    // A task that awaits a shared permit has a slot, and so has one that a cooldown caught just before its call.
    const mayWaitInSlot = this.shared || this.allowances.hasCooldowns;
    const slots = mayWaitInSlot ? this.limits.highestSince(0) : 0;
    check('queue', waiters.length, this.longestQueue + slots);
    if (!this.options.perKey) return;
    const lengths = new Map();
    for (const { key } of waiters) if (key !== undefined) lengths.set(key, (lengths.get(key) ?? 0) + 1);
    for (const [key, length] of lengths) {
      const { concurrency, maxQueue = Infinity } = this.allowances.limitsOf(key);
      check('keyQueue', length, maxQueue + Math.min(slots, concurrency));
    }
  }

  #listen() {
    const submission = () => {
      const store = submitter.getStore();
      return store?.subject === this ? store : fail("an event came outside its submitter's context");
    };
    this.pool.on('settled', (record) => {
      submission().records.push(record);
      this.round.reenter('settled', this);
      if (this.round.random.oneIn(2000)) throw new Failure();
    });
    this.pool.on('retry', () => {
      submission();
      this.ledger.retryEvents++;
      this.round.reenter('retry', this);
    });
  }

  #onConcurrency({ to, reason }) {
    if (reason !== 'set') {
      const { min, max } = this.options.adaptive;
      if (to < min || to > max) fail('an adaptive limit left its bounds', { to, min, max });
      hit('seen', 'adaptation');
      this.limits.add(to);
    }
    this.round.reenter('concurrency', this);
  }

  #limitsFor(key) {
    this.round.reenter('limitsFor', this);
    if (this.round.random.oneIn(50)) throw new Failure();
    return this.allowances.overrides[key];
  }

  #isOverload() {
    this.round.reenter('isOverload', this);
    return this.round.random.oneIn(2);
  }
}
