// The ways of submitting tasks. Each returns a `pass(count)` that runs `count` tasks and checks their results.
import { checkSum } from './checks.mjs';

/** Each makes a task that returns how many times it has been called. */
export const countingTasks = {
  instant() {
    let calls = 0;
    return async () => ++calls;
  },
  ownTurn() {
    let calls = 0;
    return () => new Promise((resolve) => setImmediate(resolve, ++calls));
  },
  waiting(ms) {
    let calls = 0;
    return () => new Promise((resolve) => setTimeout(resolve, ms, ++calls));
  },
};

export const sumOf = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

export function allAtOnce(run) {
  return async (count) => {
    const task = countingTasks.instant();
    const results = [];
    for (let i = 0; i < count; i++) results.push(run(task));
    checkSum(sumOf(await Promise.all(results)), count);
  };
}

/** Each caller awaits its task before it submits the next. */
export function inClosedLoop(run, { callers, makeTask = countingTasks.instant, startCaller = (caller) => caller() }) {
  return async (count) => {
    const task = makeTask();
    let submitted = 0;
    let sum = 0;
    const caller = async () => {
      while (submitted++ < count) {
        const result = await run(task);
        sum += result;
      }
    };
    await Promise.all(Array.from({ length: callers }, (_, id) => startCaller(caller, id)));
    checkSum(sum, count);
  };
}

/** Tasks arrive whether or not earlier ones have ended. `schedule(arrive)` sets the pace. */
export function inOpenLoop(run, { schedule, makeTask }) {
  return async (count) => {
    const task = makeTask();
    const results = [];
    await new Promise((resolve) => {
      schedule(function arrive() {
        if (results.push(run(task)) < count) schedule(arrive);
        else resolve();
      });
    });
    checkSum(sumOf(await Promise.all(results)), count);
  };
}
