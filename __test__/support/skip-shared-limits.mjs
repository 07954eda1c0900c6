// Loaded before each test file that runs on WebAssembly. A test that is refused a shared limit is skipped from there on.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { inspect } from 'node:util';

const REFUSAL = /(process|redis)Limit needs spillway's native addon/;

// Otherwise the run would pass without having tested WebAssembly.
assert.throws(() => process.dlopen({}, ''), { code: 'ERR_DLOPEN_DISABLED' });

const skipping = (body) => async (t) => {
  try {
    await body(t);
  } catch (error) {
    if (!REFUSAL.test(inspect(error))) throw error;
    t.skip('it needs a shared limit');
  }
};

// It is required, since the first `import` fixes what every later one gets.
const runner = createRequire(import.meta.url)('node:test');
const { test } = runner;
const wrap = (argument) => (typeof argument === 'function' ? skipping(argument) : argument);
runner.test = Object.assign((...args) => test(...args.map(wrap)), test);
