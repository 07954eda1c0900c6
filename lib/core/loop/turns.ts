// Instant tasks chained by microtasks would never let a timer fire or a socket be read, so the pools give the event
// loop turns. Unlike `setImmediate`, its `yield` is left alone by fake timers, under which plain dispatch must go on.
import { performance } from 'node:perf_hooks';
import { scheduler } from 'node:timers/promises';
import { acceptedConnections } from './connections.js';
import { realTime } from './event-loop.js';
import { neutralScope } from './scope.js';

/** After this many milliseconds of work a turn is asked for, unless the loop has slept meanwhile. */
const WORK_BEFORE_REQUEST = 2;
/** If it has not come after this many more, the work stops until it has. So one long pause, such as a GC, stops nothing. */
const WAIT_BEFORE_OVERDUE = 4;
/** Callbacks that keep a turn away for longer than this are taken for one spell, chained by `nextTick`. */
const LONGEST_TURN = 500;
/** While connections keep being accepted. With one turn for each spell of work, they would wait in the kernel. */
const MOST_TURNS = 16;

/** Taken at load, before fake timers replace it. */
const { nextTick } = process;

let waiting: (() => void)[] | undefined;
let checkedAt = 0;
let worked = 0;
let requestedAt = 0;
let idleTime: number | undefined;
let overdue = false;
let hasTick = false;

export function afterTurn(callback: () => void): void {
  requestTurn().push(callback);
}

export function isTurnOverdue(now: number): boolean {
  return now - checkedAt < 1 ? overdue : check(now);
}

/** As of the latest `isTurnOverdue`. It stays so until the turn. */
export function wasTurnOverdue(): boolean {
  return overdue;
}

/** Whether the microtasks have run out since the latest long spell of work, so that what runs now is no part of it. */
export function hasSpellEnded(): boolean {
  return waiting !== undefined && !hasTick && realTime() - requestedAt < LONGEST_TURN;
}

function check(now: number): boolean {
  worked += now - checkedAt;
  checkedAt = now;
  if (worked < WORK_BEFORE_REQUEST) return overdue;
  if (waiting !== undefined) {
    watchSpell();
    // `now` may be fake, and the uptime never is.
    return (overdue ||= realTime() - requestedAt >= WAIT_BEFORE_OVERDUE);
  }
  // A turn costs several tasks' worth of time, and a loop that has slept has had one.
  if (idleTime !== (idleTime = performance.nodeTiming?.idleTime)) worked = 0;
  else requestTurn();
  return false;
}

/** A tick that a microtask asks for comes only when no microtask is left. */
function watchSpell(): void {
  if (hasTick) return;
  hasTick = true;
  nextTick(() => (hasTick = false));
}

function requestTurn(): (() => void)[] {
  if (waiting !== undefined) return waiting;
  watchSpell();
  requestedAt = realTime();
  neutralScope.runInAsyncScope(takeTurns, undefined, MOST_TURNS);
  return (waiting = []);
}

function takeTurns(most: number): void {
  const accepted = acceptedConnections;
  void scheduler.yield().then(() => (most > 1 && acceptedConnections !== accepted ? takeTurns(most - 1) : onTurn()));
}

function onTurn(): void {
  const callbacks = waiting ?? [];
  waiting = undefined;
  // Work that had to be stopped will go on, so its next turn is asked for at once.
  if (overdue) requestTurn();
  else worked = 0;
  overdue = false;
  for (const callback of callbacks) callback();
}
