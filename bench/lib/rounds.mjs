import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { rows } from '../rows.mjs';
import { matching } from './arguments.mjs';

const MEASURE = fileURLToPath(new URL('../measure.mjs', import.meta.url));

/** The rows whose ids match the value of `--only`. */
export function chooseRows(pattern) {
  const ids = matching(
    'only',
    rows.map(({ id }) => id),
    pattern,
  );
  return rows.filter(({ id }) => ids.includes(id));
}

/**
 * Returns the entries with their `samples`, one for each round. An entry runs the contender of its `name`, unless it has
 * another `contender`, and may have `nodeFlags`.
 */
export function measureRow(row, entries, rounds) {
  const measured = entries.map((entry) => ({ ...entry, samples: [] }));
  // Entries take turns, and each round starts with the next one, so that drift in the machine hits all alike.
  for (let round = 0; round < rounds; round++) {
    for (let turn = 0; turn < measured.length; turn++) {
      const entry = measured[(round + turn) % measured.length];
      entry.samples.push(measureInOwnProcess(row, entry));
    }
  }
  return measured;
}

function measureInOwnProcess(row, { name, contender = name, nodeFlags = [] }) {
  const output = execFileSync(process.execPath, [...nodeFlags, MEASURE, row.id, contender], {
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'inherit'],
    timeout: 120_000,
  });
  return JSON.parse(output);
}
