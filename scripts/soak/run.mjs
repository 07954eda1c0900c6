// Mixes every feature through the real addon, and checks the pool's promises against the script's own counts.
import assert from 'node:assert/strict';
import { parseArgs } from 'node:util';
import { realUptime } from './clocks.mjs';
import { checkCoverage, describeCoverage } from './coverage.mjs';
import { checkMemory, sampleMemory } from './memory.mjs';
import { Stage } from './stage.mjs';
import { fail, setPlace } from './verdict.mjs';
import { startWatchdog } from './watchdog.mjs';

/** A shorter soak is still warming up, and may miss a rare feature by chance. */
const FEWEST_TO_JUDGE = 1_000_000;

const { values } = parseArgs({
  options: {
    seed: { type: 'string', default: '1' },
    tasks: { type: 'string', default: '10000000' },
    round: { type: 'string', default: '0' },
    'round-size': { type: 'string', default: '20000' },
    // Only the even rounds, which are repeatable and need no Redis.
    virtual: { type: 'boolean', default: false },
  },
});

function wholeNumber(name, least) {
  const number = Number(values[name]);
  assert.ok(
    Number.isInteger(number) && number >= least,
    `Expected \`--${name}\` to be a whole number from ${least}, got ${values[name]}`,
  );
  return number;
}

const wanted = wholeNumber('tasks', 1);
const firstRound = wholeNumber('round', 0);
const roundSize = Math.min(wholeNumber('round-size', 1), wanted);
assert.ok(
  !values.virtual || firstRound % 2 === 0,
  `Expected an even \`--round\` with \`--virtual\`, got ${firstRound}`,
);
const beganAt = realUptime();
const watchdog = startWatchdog();
const stage = new Stage(values.seed, watchdog.adopt);
const samples = [];
let tasks = 0;
process.on('uncaughtException', (error) => fail('an error was not handled', error));

for (let round = firstRound; tasks < wanted; round += values.virtual ? 2 : 1) {
  const place = `--seed ${values.seed} --round ${round} --round-size ${roundSize}`;
  setPlace(place);
  watchdog.beginRound(place);
  const before = tasks;
  tasks += await stage.play(round, roundSize);
  if (round % 2 === 1) samples.push(await sampleMemory());
  if (samples.length > 0 && Math.floor(tasks / 1e6) > Math.floor(before / 1e6)) {
    const { heap, native } = samples.at(-1);
    console.log(`${tasks} tasks: heap ${heap.toFixed(1)} MB, native ${native.toFixed(1)} MB`);
  }
}
await stage.close();

setPlace(`the end of --seed ${values.seed}`);
console.log(describeCoverage());
if (!values.virtual && wanted >= FEWEST_TO_JUDGE) {
  checkCoverage();
  checkMemory(samples);
} else {
  console.log(`Coverage and memory are judged only from ${FEWEST_TO_JUDGE} tasks, with the rounds in real time.`);
}
console.log(`Seed ${values.seed}: ${tasks} tasks in ${Math.round(realUptime() - beganAt)} s. Every check held.`);
