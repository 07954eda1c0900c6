// The manners in which a task of a reentrant pool calls that pool.
import { sleep } from './clocks.mjs';
import { hit } from './coverage.mjs';

const children = (round, subject) =>
  Array.from({ length: 1 + round.random.below(3) }, () => round.submitChild(subject));

function awaitingTogether(finish, round, _context, subject) {
  hit('nesting', 'together');
  return Promise.all(children(round, subject)).then(finish);
}

async function awaitingInTurn(finish, round, _context, subject) {
  hit('nesting', 'inTurn');
  if (round.random.oneIn(3)) await sleep(round.random.below(4));
  for (let left = 1 + round.random.below(3); left > 0; left--) await round.submitChild(subject);
  return finish();
}

function leavingBehind(finish, round, _context, subject) {
  hit('nesting', 'leftBehind');
  const first = Promise.race(children(round, subject));
  return round.random.oneIn(3) ? finish() : (round.random.oneIn(2) ? first : sleep(1)).then(finish);
}

function callingAfterItsEnd(finish, round, _context, subject) {
  hit('nesting', 'afterEnd');
  const wait = round.random.oneIn(2) ? sleep(round.random.below(4)) : Promise.resolve();
  round.await(
    'a call from a task that has ended',
    wait.then(() => round.submitChild(subject)),
  );
  return finish();
}

export const PARENT_MANNERS = [awaitingTogether, awaitingTogether, awaitingInTurn, leavingBehind, callingAfterItsEnd];
