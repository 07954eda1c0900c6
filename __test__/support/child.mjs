import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

// A backstop against a hang. A child that ends by itself is far inside it.
const GIVE_UP_AFTER = 25_000;
// A young generation that may grow, as it does for long on newer Nodes, would pass for a leak in resident memory.
const V8_FLAGS = ['--expose-gc', '--max-semi-space-size=8'];

/**
 * Runs `main(spillway, ...args)` in a fresh Node process with `gc()` exposed, and resolves with its output.
 * Rejects unless the process exits by itself with code 0. `main` is sent as text: it sees no outer variables,
 * only `args`, which travel as JSON.
 */
export const runInChild = (main, ...args) => runInChildWith({}, main, ...args);

/** The same, with these environment `variables` added. */
export const runInChildWith = (variables, main, ...args) => run(main, args, variables, GIVE_UP_AFTER);

/** As `runInChild`, for a `main` with about a minute of work. */
export const runInSlowChild = (main, ...args) => run(main, args, {}, 10 * GIVE_UP_AFTER);

async function run(main, args, variables, timeout) {
  const script = `import * as spillway from 'spillway'; await (${main})(spillway, ...${JSON.stringify(args)});`;
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    [...V8_FLAGS, '--input-type=module', '--eval', script],
    { cwd: new URL('../..', import.meta.url), env: { ...process.env, ...variables }, timeout },
  );
  return { stdout: stdout.trim(), stderr };
}
