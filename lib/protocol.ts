// Generated from src/scheduler/message.rs and src/binding/buffer.rs, where it is explained, by `npm run protocol`.

export const enum Layout { Status = 16, Commands = 35, Decisions = 4131 }

export const LONGEST_FEED = 4096;

export const MOST_QUOTAS = 8;

export const memory = new Float64Array(10275);

export interface Sink {
  /** Returns where to write. */
  reserve(length: number): number;
}

export interface Backlog { at: number, age: number, limit: number }

export interface Backoff { delay: number, factor: number, maxDelay: number, jitter: boolean }

export const enum Blocker { Paused, Concurrency, Cooldown, Breaker, Rate, Quota, Shared, Key, EventLoop }

export interface Bounds { min: number, max: number, epoch: number }

export interface BreakerSettings { failureRatio: number, openFor: number, isPerKey: boolean, refuses: boolean }

export interface BudgetSettings { ratio: number, minPerSecond: number }

export const enum Cause { Headroom, Latency, Overload, Probe }

export const enum Circuit { Closed, Open, HalfOpen }

export interface KeyOverrides { concurrency: number | undefined, rate: Rate | undefined, quotas: ReadonlyArray<Rate | undefined> }

export interface KeySettings { concurrency: number, maxQueue: number, rate: Rate | undefined, quotas: ReadonlyArray<Rate | undefined>, share: number }

export const enum Mode { Apply, Inspect, Poll, Free }

export const enum Order { Fifo, AdaptiveLifo }

export const enum Outcome { Fulfilled, Failed, TimedOut, Refused, Evicted, Expired, Cancelled }

export const enum Overflow { Reject, DropLowest, DropOldest }

export interface Rate { limit: number, interval: number }

export const enum Reason { QueueFull, Evicted, QueueTimeout, Cleared, Closed, TaskTimeout, Deadline, Cancelled, KeyQueueFull, LeaseLost, CircuitOpen, Overloaded }

export interface Rejection { reason: Reason, outcome: Outcome, retryAfterMs: number, submittedAt: number, waited: number, blockedBy: Blocker | undefined }

export const enum Remaining { Ready, Later, Nothing }

export interface Settings { concurrency: number, maxQueue: number, overflow: Overflow, order: Order, perKey: KeySettings | undefined, isFair: boolean, retryBudget: BudgetSettings | undefined, abortGrace: number, keepsStats: boolean }

export interface Terms { priority: number, maxWait: number, deadline: number, weight: number }

export function setRequest(pool: number, mode: Mode, now: number, end: number): void {
    memory[0] = pool;
    memory[1] = mode;
    memory[2] = now;
    memory[3] = end;
}

export const credit = new (class {
  get slots(): number {
    return memory[4]!;
  }
  get starts(): number {
    return memory[5]!;
  }
  get places(): number {
    return memory[6]!;
  }
  get priority(): number {
    return memory[7]!;
  }
  get running(): number {
    return memory[8]! | 0;
  }
  get concurrency(): number {
    return memory[9]!;
  }
  get reportsCalls(): boolean {
    return memory[10]! === 1;
  }
})();

export const page = new (class {
  get end(): number {
    return memory[11]! | 0;
  }
  get hasMore(): boolean {
    return memory[12]! === 1;
  }
  get nextDeadline(): number {
    return memory[13]!;
  }
  get isAwaited(): boolean {
    return memory[14]! === 1;
  }
  get awaitsPermits(): boolean {
    return memory[15]! === 1;
  }
})();

export const status = new (class {
  get running(): number {
    return memory[16]!;
  }
  get queued(): number {
    return memory[17]!;
  }
  get concurrency(): number {
    return memory[18]!;
  }
  get isPaused(): boolean {
    return memory[19]! === 1;
  }
  get isClosed(): boolean {
    return memory[20]! === 1;
  }
  get freeSlots(): number {
    return memory[21]!;
  }
  get freePlaces(): number {
    return memory[22]!;
  }
  get opensAt(): number {
    return memory[23]!;
  }
  get cleared(): number {
    return memory[24]!;
  }
  get hasMoved(): boolean {
    return memory[25]! === 1;
  }
  get hasDecisions(): boolean {
    return memory[26]! === 1;
  }
  get refusal(): Rejection | undefined {
    return memory[27]! === 1 ? { reason: memory[28]! | 0, outcome: memory[29]! | 0, retryAfterMs: memory[30]!, submittedAt: memory[31]!, waited: memory[32]!, blockedBy: memory[33]! === 1 ? memory[34]! | 0 : undefined } : undefined;
  }
})();

export class Commands {
  declare private readonly sink: Sink;

  constructor(sink: Sink) {
    this.sink = sink;
  }

  open(settings: Settings, seed: number, now: number): void {
    const offset = this.sink.reserve(44);
    memory[offset + 0] = 0;
    memory[offset + 1] = settings.concurrency;
    memory[offset + 2] = settings.maxQueue;
    memory[offset + 3] = settings.overflow;
    memory[offset + 4] = settings.order;
    memory[offset + 5] = settings.perKey === undefined ? 0 : 1;
    memory[offset + 6] = settings.perKey?.concurrency ?? 0;
    memory[offset + 7] = settings.perKey?.maxQueue ?? 0;
    memory[offset + 8] = settings.perKey?.rate === undefined ? 0 : 1;
    memory[offset + 9] = settings.perKey?.rate?.limit ?? 0;
    memory[offset + 10] = settings.perKey?.rate?.interval ?? 0;
    memory[offset + 11] = settings.perKey?.quotas?.[0] === undefined ? 0 : 1;
    memory[offset + 12] = settings.perKey?.quotas?.[0]?.limit ?? 0;
    memory[offset + 13] = settings.perKey?.quotas?.[0]?.interval ?? 0;
    memory[offset + 14] = settings.perKey?.quotas?.[1] === undefined ? 0 : 1;
    memory[offset + 15] = settings.perKey?.quotas?.[1]?.limit ?? 0;
    memory[offset + 16] = settings.perKey?.quotas?.[1]?.interval ?? 0;
    memory[offset + 17] = settings.perKey?.quotas?.[2] === undefined ? 0 : 1;
    memory[offset + 18] = settings.perKey?.quotas?.[2]?.limit ?? 0;
    memory[offset + 19] = settings.perKey?.quotas?.[2]?.interval ?? 0;
    memory[offset + 20] = settings.perKey?.quotas?.[3] === undefined ? 0 : 1;
    memory[offset + 21] = settings.perKey?.quotas?.[3]?.limit ?? 0;
    memory[offset + 22] = settings.perKey?.quotas?.[3]?.interval ?? 0;
    memory[offset + 23] = settings.perKey?.quotas?.[4] === undefined ? 0 : 1;
    memory[offset + 24] = settings.perKey?.quotas?.[4]?.limit ?? 0;
    memory[offset + 25] = settings.perKey?.quotas?.[4]?.interval ?? 0;
    memory[offset + 26] = settings.perKey?.quotas?.[5] === undefined ? 0 : 1;
    memory[offset + 27] = settings.perKey?.quotas?.[5]?.limit ?? 0;
    memory[offset + 28] = settings.perKey?.quotas?.[5]?.interval ?? 0;
    memory[offset + 29] = settings.perKey?.quotas?.[6] === undefined ? 0 : 1;
    memory[offset + 30] = settings.perKey?.quotas?.[6]?.limit ?? 0;
    memory[offset + 31] = settings.perKey?.quotas?.[6]?.interval ?? 0;
    memory[offset + 32] = settings.perKey?.quotas?.[7] === undefined ? 0 : 1;
    memory[offset + 33] = settings.perKey?.quotas?.[7]?.limit ?? 0;
    memory[offset + 34] = settings.perKey?.quotas?.[7]?.interval ?? 0;
    memory[offset + 35] = settings.perKey?.share ?? 0;
    memory[offset + 36] = settings.isFair ? 1 : 0;
    memory[offset + 37] = settings.retryBudget === undefined ? 0 : 1;
    memory[offset + 38] = settings.retryBudget?.ratio ?? 0;
    memory[offset + 39] = settings.retryBudget?.minPerSecond ?? 0;
    memory[offset + 40] = settings.abortGrace;
    memory[offset + 41] = settings.keepsStats ? 1 : 0;
    memory[offset + 42] = seed;
    memory[offset + 43] = now;
  }

  clock(now: number): void {
    const offset = this.sink.reserve(2);
    memory[offset + 0] = 1;
    memory[offset + 1] = now;
  }

  price(cost: ReadonlyArray<number>): void {
    const offset = this.sink.reserve(9);
    memory[offset + 0] = 2;
    memory[offset + 1] = cost[0] ?? 0;
    memory[offset + 2] = cost[1] ?? 0;
    memory[offset + 3] = cost[2] ?? 0;
    memory[offset + 4] = cost[3] ?? 0;
    memory[offset + 5] = cost[4] ?? 0;
    memory[offset + 6] = cost[5] ?? 0;
    memory[offset + 7] = cost[6] ?? 0;
    memory[offset + 8] = cost[7] ?? 0;
  }

  nest(parent: number): void {
    const offset = this.sink.reserve(2);
    memory[offset + 0] = 3;
    memory[offset + 1] = parent;
  }

  busy(backlog: Backlog): void {
    const offset = this.sink.reserve(4);
    memory[offset + 0] = 4;
    memory[offset + 1] = backlog.at;
    memory[offset + 2] = backlog.age;
    memory[offset + 3] = backlog.limit;
  }

  submit(ticket: number, terms: Terms, kind: number, key: number): void {
    const offset = this.sink.reserve(8);
    memory[offset + 0] = 5;
    memory[offset + 1] = ticket;
    memory[offset + 2] = terms.priority;
    memory[offset + 3] = terms.maxWait;
    memory[offset + 4] = terms.deadline;
    memory[offset + 5] = terms.weight;
    memory[offset + 6] = kind;
    memory[offset + 7] = key;
  }

  cancel(ticket: number): void {
    const offset = this.sink.reserve(2);
    memory[offset + 0] = 6;
    memory[offset + 1] = ticket;
  }

  setPriority(ticket: number, priority: number): void {
    const offset = this.sink.reserve(3);
    memory[offset + 0] = 7;
    memory[offset + 1] = ticket;
    memory[offset + 2] = priority;
  }

  openBatch(ticket: number, terms: Terms, kind: number, limit: number, probe: boolean, hasStarted: boolean): void {
    const offset = this.sink.reserve(10);
    memory[offset + 0] = 8;
    memory[offset + 1] = ticket;
    memory[offset + 2] = terms.priority;
    memory[offset + 3] = terms.maxWait;
    memory[offset + 4] = terms.deadline;
    memory[offset + 5] = terms.weight;
    memory[offset + 6] = kind;
    memory[offset + 7] = limit;
    memory[offset + 8] = probe ? 1 : 0;
    memory[offset + 9] = hasStarted ? 1 : 0;
  }

  feed(ticket: number, batch: number, count: number, weight: number, key: number, remaining: Remaining, looksPast: boolean): void {
    const offset = this.sink.reserve(8);
    memory[offset + 0] = 9;
    memory[offset + 1] = ticket;
    memory[offset + 2] = batch;
    memory[offset + 3] = count;
    memory[offset + 4] = weight;
    memory[offset + 5] = key;
    memory[offset + 6] = remaining;
    memory[offset + 7] = looksPast ? 1 : 0;
  }

  refilled(batch: number): void {
    const offset = this.sink.reserve(2);
    memory[offset + 0] = 10;
    memory[offset + 1] = batch;
  }

  endBatch(batch: number): void {
    const offset = this.sink.reserve(2);
    memory[offset + 0] = 11;
    memory[offset + 1] = batch;
  }

  ran(kind: number, outcome: Outcome, submittedAt: number, startedAt: number, calledAt: number, endedAt: number): void {
    const offset = this.sink.reserve(7);
    memory[offset + 0] = 12;
    memory[offset + 1] = kind;
    memory[offset + 2] = outcome;
    memory[offset + 3] = submittedAt;
    memory[offset + 4] = startedAt;
    memory[offset + 5] = calledAt;
    memory[offset + 6] = endedAt;
  }

  adopt(run: number, batch: number | undefined, kind: number, deadline: number, submittedAt: number, startedAt: number): void {
    const offset = this.sink.reserve(8);
    memory[offset + 0] = 13;
    memory[offset + 1] = run;
    memory[offset + 2] = batch === undefined ? 0 : 1;
    memory[offset + 3] = batch ?? 0;
    memory[offset + 4] = kind;
    memory[offset + 5] = deadline;
    memory[offset + 6] = submittedAt;
    memory[offset + 7] = startedAt;
  }

  pass(run: number, outcome: Outcome, ticket: number): void {
    const offset = this.sink.reserve(4);
    memory[offset + 0] = 14;
    memory[offset + 1] = run;
    memory[offset + 2] = outcome;
    memory[offset + 3] = ticket;
  }

  called(run: number, at: number, timesOutAt: number): void {
    const offset = this.sink.reserve(4);
    memory[offset + 0] = 15;
    memory[offset + 1] = run;
    memory[offset + 2] = at;
    memory[offset + 3] = timesOutAt;
  }

  finish(run: number, outcome: Outcome): void {
    const offset = this.sink.reserve(3);
    memory[offset + 0] = 16;
    memory[offset + 1] = run;
    memory[offset + 2] = outcome;
  }

  skip(run: number, outcome: Outcome | undefined): void {
    const offset = this.sink.reserve(4);
    memory[offset + 0] = 17;
    memory[offset + 1] = run;
    memory[offset + 2] = outcome === undefined ? 0 : 1;
    memory[offset + 3] = outcome ?? 0;
  }

  detach(run: number, outcome: Outcome): void {
    const offset = this.sink.reserve(3);
    memory[offset + 0] = 18;
    memory[offset + 1] = run;
    memory[offset + 2] = outcome;
  }

  count(kind: number, outcome: Outcome): void {
    const offset = this.sink.reserve(3);
    memory[offset + 0] = 19;
    memory[offset + 1] = kind;
    memory[offset + 2] = outcome;
  }

  retry(run: number, attempt: number, backoff: Backoff, after: number | undefined): void {
    const offset = this.sink.reserve(9);
    memory[offset + 0] = 20;
    memory[offset + 1] = run;
    memory[offset + 2] = attempt;
    memory[offset + 3] = backoff.delay;
    memory[offset + 4] = backoff.factor;
    memory[offset + 5] = backoff.maxDelay;
    memory[offset + 6] = backoff.jitter ? 1 : 0;
    memory[offset + 7] = after === undefined ? 0 : 1;
    memory[offset + 8] = after ?? 0;
  }

  rest(run: number, ticket: number, priority: number): void {
    const offset = this.sink.reserve(4);
    memory[offset + 0] = 21;
    memory[offset + 1] = run;
    memory[offset + 2] = ticket;
    memory[offset + 3] = priority;
  }

  postpone(run: number): void {
    const offset = this.sink.reserve(2);
    memory[offset + 0] = 22;
    memory[offset + 1] = run;
  }

  setDeadline(run: number, deadline: number): void {
    const offset = this.sink.reserve(3);
    memory[offset + 0] = 23;
    memory[offset + 1] = run;
    memory[offset + 2] = deadline;
  }

  settled(run: number): void {
    const offset = this.sink.reserve(2);
    memory[offset + 0] = 24;
    memory[offset + 1] = run;
  }

  abandoned(run: number): void {
    const offset = this.sink.reserve(2);
    memory[offset + 0] = 25;
    memory[offset + 1] = run;
  }

  judge(run: number, isOverload: boolean): void {
    const offset = this.sink.reserve(3);
    memory[offset + 0] = 26;
    memory[offset + 1] = run;
    memory[offset + 2] = isOverload ? 1 : 0;
  }

  diagnose(run: number, isFailure: boolean): void {
    const offset = this.sink.reserve(3);
    memory[offset + 0] = 27;
    memory[offset + 1] = run;
    memory[offset + 2] = isFailure ? 1 : 0;
  }

  addBreaker(settings: BreakerSettings): void {
    const offset = this.sink.reserve(5);
    memory[offset + 0] = 28;
    memory[offset + 1] = settings.failureRatio;
    memory[offset + 2] = settings.openFor;
    memory[offset + 3] = settings.isPerKey ? 1 : 0;
    memory[offset + 4] = settings.refuses ? 1 : 0;
  }

  adapt(bounds: Bounds): void {
    const offset = this.sink.reserve(4);
    memory[offset + 0] = 29;
    memory[offset + 1] = bounds.min;
    memory[offset + 2] = bounds.max;
    memory[offset + 3] = bounds.epoch;
  }

  setConcurrency(concurrency: number): void {
    const offset = this.sink.reserve(2);
    memory[offset + 0] = 30;
    memory[offset + 1] = concurrency;
  }

  setMaxQueue(maxQueue: number): void {
    const offset = this.sink.reserve(2);
    memory[offset + 0] = 31;
    memory[offset + 1] = maxQueue;
  }

  setRate(rate: Rate | undefined): void {
    const offset = this.sink.reserve(4);
    memory[offset + 0] = 32;
    memory[offset + 1] = rate === undefined ? 0 : 1;
    memory[offset + 2] = rate?.limit ?? 0;
    memory[offset + 3] = rate?.interval ?? 0;
  }

  setQuotas(quotas: ReadonlyArray<Rate | undefined>): void {
    const offset = this.sink.reserve(25);
    memory[offset + 0] = 33;
    memory[offset + 1] = quotas[0] === undefined ? 0 : 1;
    memory[offset + 2] = quotas[0]?.limit ?? 0;
    memory[offset + 3] = quotas[0]?.interval ?? 0;
    memory[offset + 4] = quotas[1] === undefined ? 0 : 1;
    memory[offset + 5] = quotas[1]?.limit ?? 0;
    memory[offset + 6] = quotas[1]?.interval ?? 0;
    memory[offset + 7] = quotas[2] === undefined ? 0 : 1;
    memory[offset + 8] = quotas[2]?.limit ?? 0;
    memory[offset + 9] = quotas[2]?.interval ?? 0;
    memory[offset + 10] = quotas[3] === undefined ? 0 : 1;
    memory[offset + 11] = quotas[3]?.limit ?? 0;
    memory[offset + 12] = quotas[3]?.interval ?? 0;
    memory[offset + 13] = quotas[4] === undefined ? 0 : 1;
    memory[offset + 14] = quotas[4]?.limit ?? 0;
    memory[offset + 15] = quotas[4]?.interval ?? 0;
    memory[offset + 16] = quotas[5] === undefined ? 0 : 1;
    memory[offset + 17] = quotas[5]?.limit ?? 0;
    memory[offset + 18] = quotas[5]?.interval ?? 0;
    memory[offset + 19] = quotas[6] === undefined ? 0 : 1;
    memory[offset + 20] = quotas[6]?.limit ?? 0;
    memory[offset + 21] = quotas[6]?.interval ?? 0;
    memory[offset + 22] = quotas[7] === undefined ? 0 : 1;
    memory[offset + 23] = quotas[7]?.limit ?? 0;
    memory[offset + 24] = quotas[7]?.interval ?? 0;
  }

  setKey(key: number, settings: KeySettings): void {
    const offset = this.sink.reserve(32);
    memory[offset + 0] = 34;
    memory[offset + 1] = key;
    memory[offset + 2] = settings.concurrency;
    memory[offset + 3] = settings.maxQueue;
    memory[offset + 4] = settings.rate === undefined ? 0 : 1;
    memory[offset + 5] = settings.rate?.limit ?? 0;
    memory[offset + 6] = settings.rate?.interval ?? 0;
    memory[offset + 7] = settings.quotas[0] === undefined ? 0 : 1;
    memory[offset + 8] = settings.quotas[0]?.limit ?? 0;
    memory[offset + 9] = settings.quotas[0]?.interval ?? 0;
    memory[offset + 10] = settings.quotas[1] === undefined ? 0 : 1;
    memory[offset + 11] = settings.quotas[1]?.limit ?? 0;
    memory[offset + 12] = settings.quotas[1]?.interval ?? 0;
    memory[offset + 13] = settings.quotas[2] === undefined ? 0 : 1;
    memory[offset + 14] = settings.quotas[2]?.limit ?? 0;
    memory[offset + 15] = settings.quotas[2]?.interval ?? 0;
    memory[offset + 16] = settings.quotas[3] === undefined ? 0 : 1;
    memory[offset + 17] = settings.quotas[3]?.limit ?? 0;
    memory[offset + 18] = settings.quotas[3]?.interval ?? 0;
    memory[offset + 19] = settings.quotas[4] === undefined ? 0 : 1;
    memory[offset + 20] = settings.quotas[4]?.limit ?? 0;
    memory[offset + 21] = settings.quotas[4]?.interval ?? 0;
    memory[offset + 22] = settings.quotas[5] === undefined ? 0 : 1;
    memory[offset + 23] = settings.quotas[5]?.limit ?? 0;
    memory[offset + 24] = settings.quotas[5]?.interval ?? 0;
    memory[offset + 25] = settings.quotas[6] === undefined ? 0 : 1;
    memory[offset + 26] = settings.quotas[6]?.limit ?? 0;
    memory[offset + 27] = settings.quotas[6]?.interval ?? 0;
    memory[offset + 28] = settings.quotas[7] === undefined ? 0 : 1;
    memory[offset + 29] = settings.quotas[7]?.limit ?? 0;
    memory[offset + 30] = settings.quotas[7]?.interval ?? 0;
    memory[offset + 31] = settings.share;
  }

  shareKey(key: number, name: ReadonlyArray<number>, overrides: KeyOverrides | undefined): void {
    const offset = this.sink.reserve(34);
    memory[offset + 0] = 35;
    memory[offset + 1] = key;
    memory[offset + 2] = name[0] ?? 0;
    memory[offset + 3] = name[1] ?? 0;
    memory[offset + 4] = overrides === undefined ? 0 : 1;
    memory[offset + 5] = overrides?.concurrency === undefined ? 0 : 1;
    memory[offset + 6] = overrides?.concurrency ?? 0;
    memory[offset + 7] = overrides?.rate === undefined ? 0 : 1;
    memory[offset + 8] = overrides?.rate?.limit ?? 0;
    memory[offset + 9] = overrides?.rate?.interval ?? 0;
    memory[offset + 10] = overrides?.quotas?.[0] === undefined ? 0 : 1;
    memory[offset + 11] = overrides?.quotas?.[0]?.limit ?? 0;
    memory[offset + 12] = overrides?.quotas?.[0]?.interval ?? 0;
    memory[offset + 13] = overrides?.quotas?.[1] === undefined ? 0 : 1;
    memory[offset + 14] = overrides?.quotas?.[1]?.limit ?? 0;
    memory[offset + 15] = overrides?.quotas?.[1]?.interval ?? 0;
    memory[offset + 16] = overrides?.quotas?.[2] === undefined ? 0 : 1;
    memory[offset + 17] = overrides?.quotas?.[2]?.limit ?? 0;
    memory[offset + 18] = overrides?.quotas?.[2]?.interval ?? 0;
    memory[offset + 19] = overrides?.quotas?.[3] === undefined ? 0 : 1;
    memory[offset + 20] = overrides?.quotas?.[3]?.limit ?? 0;
    memory[offset + 21] = overrides?.quotas?.[3]?.interval ?? 0;
    memory[offset + 22] = overrides?.quotas?.[4] === undefined ? 0 : 1;
    memory[offset + 23] = overrides?.quotas?.[4]?.limit ?? 0;
    memory[offset + 24] = overrides?.quotas?.[4]?.interval ?? 0;
    memory[offset + 25] = overrides?.quotas?.[5] === undefined ? 0 : 1;
    memory[offset + 26] = overrides?.quotas?.[5]?.limit ?? 0;
    memory[offset + 27] = overrides?.quotas?.[5]?.interval ?? 0;
    memory[offset + 28] = overrides?.quotas?.[6] === undefined ? 0 : 1;
    memory[offset + 29] = overrides?.quotas?.[6]?.limit ?? 0;
    memory[offset + 30] = overrides?.quotas?.[6]?.interval ?? 0;
    memory[offset + 31] = overrides?.quotas?.[7] === undefined ? 0 : 1;
    memory[offset + 32] = overrides?.quotas?.[7]?.limit ?? 0;
    memory[offset + 33] = overrides?.quotas?.[7]?.interval ?? 0;
  }

  keyIdle(key: number, spell: number): void {
    const offset = this.sink.reserve(3);
    memory[offset + 0] = 36;
    memory[offset + 1] = key;
    memory[offset + 2] = spell;
  }

  cooldown(key: number, until: number): void {
    const offset = this.sink.reserve(3);
    memory[offset + 0] = 37;
    memory[offset + 1] = key;
    memory[offset + 2] = until;
  }

  correct(key: number, amounts: ReadonlyArray<number>, at: number): void {
    const offset = this.sink.reserve(11);
    memory[offset + 0] = 38;
    memory[offset + 1] = key;
    memory[offset + 2] = amounts[0] ?? 0;
    memory[offset + 3] = amounts[1] ?? 0;
    memory[offset + 4] = amounts[2] ?? 0;
    memory[offset + 5] = amounts[3] ?? 0;
    memory[offset + 6] = amounts[4] ?? 0;
    memory[offset + 7] = amounts[5] ?? 0;
    memory[offset + 8] = amounts[6] ?? 0;
    memory[offset + 9] = amounts[7] ?? 0;
    memory[offset + 10] = at;
  }

  pause(): void {
    const offset = this.sink.reserve(1);
    memory[offset + 0] = 39;
  }

  resume(): void {
    const offset = this.sink.reserve(1);
    memory[offset + 0] = 40;
  }

  clear(): void {
    const offset = this.sink.reserve(1);
    memory[offset + 0] = 41;
  }

  close(grace: number): void {
    const offset = this.sink.reserve(2);
    memory[offset + 0] = 42;
    memory[offset + 1] = grace;
  }
}

export interface Decisions {
  onStart(ticket: number, run: number, submittedAt: number, running: number, concurrency: number, waitedFor: Blocker | undefined): void;
  onSuccessor(ticket: number, submittedAt: number): void;
  onReject(ticket: number, rejection: Rejection): void;
  onRefuseFeed(ticket: number, rejection: Rejection): void;
  onRetire(ticket: number): void;
  onReadOn(ticket: number, awaitsPermit: boolean): void;
  onBackoff(run: number, pause: number): void;
  onAttempt(run: number): void;
  onGiveUp(run: number): void;
  onInterrupt(run: number, reason: Reason): void;
  onAbandon(run: number): void;
  onForget(key: number, spell: number): void;
  onBreaker(key: number, circuit: Circuit): void;
  onAdapt(cause: Cause): void;
}

const LENGTHS = [8, 3, 9, 9, 2, 3, 3, 2, 2, 3, 2, 3, 3, 2];

export function lengthAt(at: number): number {
  return LENGTHS[memory[at]! | 0]!;
}

export function handleAt(at: number, handler: Decisions): void {
  switch (memory[at]! | 0) {
    case 0:
      return handler.onStart(memory[at + 1]! | 0, memory[at + 2]! | 0, memory[at + 3]!, memory[at + 4]! | 0, memory[at + 5]!, memory[at + 6]! === 1 ? memory[at + 7]! | 0 : undefined);
    case 1:
      return handler.onSuccessor(memory[at + 1]! | 0, memory[at + 2]!);
    case 2:
      return handler.onReject(memory[at + 1]! | 0, { reason: memory[at + 2]! | 0, outcome: memory[at + 3]! | 0, retryAfterMs: memory[at + 4]!, submittedAt: memory[at + 5]!, waited: memory[at + 6]!, blockedBy: memory[at + 7]! === 1 ? memory[at + 8]! | 0 : undefined });
    case 3:
      return handler.onRefuseFeed(memory[at + 1]! | 0, { reason: memory[at + 2]! | 0, outcome: memory[at + 3]! | 0, retryAfterMs: memory[at + 4]!, submittedAt: memory[at + 5]!, waited: memory[at + 6]!, blockedBy: memory[at + 7]! === 1 ? memory[at + 8]! | 0 : undefined });
    case 4:
      return handler.onRetire(memory[at + 1]! | 0);
    case 5:
      return handler.onReadOn(memory[at + 1]! | 0, memory[at + 2]! === 1);
    case 6:
      return handler.onBackoff(memory[at + 1]! | 0, memory[at + 2]!);
    case 7:
      return handler.onAttempt(memory[at + 1]! | 0);
    case 8:
      return handler.onGiveUp(memory[at + 1]! | 0);
    case 9:
      return handler.onInterrupt(memory[at + 1]! | 0, memory[at + 2]! | 0);
    case 10:
      return handler.onAbandon(memory[at + 1]! | 0);
    case 11:
      return handler.onForget(memory[at + 1]! | 0, memory[at + 2]! | 0);
    case 12:
      return handler.onBreaker(memory[at + 1]! | 0, memory[at + 2]! | 0);
    case 13:
      return handler.onAdapt(memory[at + 1]! | 0);
  }
}

const OUTCOMES = [[3, 3], [4, 4], [5, 5], [6, 6], [6, 6], [2, 2], [5, 2], [6, 6], [3, 3], [1, 1], [3, 1], [3, 3]];

export function outcomeOf(reason: Reason, wasCalled: boolean): Outcome {
  return OUTCOMES[reason]![Number(wasCalled)]!;
}
