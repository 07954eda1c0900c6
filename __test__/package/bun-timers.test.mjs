import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runInChild } from '../support/child.mjs';

async function countTimers({ Pool }, tasks) {
  const real = { setTimeout, clearTimeout };
  let count = 0;
  // Bun's timers have `_idleTimeout` on their prototype, where Node's have it themselves.
  class Timeout {
    constructor(callback, delay) {
      this.timer = real.setTimeout(callback, delay);
    }
    get _idleTimeout() {
      return this.timer._idleTimeout;
    }
    ref() {
      this.timer.ref();
    }
    unref() {
      this.timer.unref();
    }
  }
  globalThis.setTimeout = (callback, delay) => (count++, new Timeout(callback, delay));
  globalThis.clearTimeout = ({ timer }) => real.clearTimeout(timer);

  const pool = new Pool({ concurrency: 1, maxQueue: 0, timeout: 3_600_000 });
  for (let task = 0; task < tasks; task++) await pool.run(() => new Promise(setImmediate));
  console.log(count);
}

test("tasks with a timeout share one timer where timers look like Bun's", async () => {
  assert.equal((await runInChild(countTimers, 5000)).stdout, '1');
});
