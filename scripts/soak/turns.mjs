// A pool acts on a decision a little after making it, and may give the event loop a turn in between.
// This bounds how old the news can be that a task or a listener gets.

/** In turns of a round. Real work takes time, so there a pool may yield before each page of decisions. */
const LAG = { virtual: 2, real: 8 };

let turn = 0;
let lag = LAG.real;
/** When each of the latest turns began. */
const beginnings = [];

export function beginTurn(clock) {
  turn++;
  lag = clock.isVirtual ? LAG.virtual : LAG.real;
  beginnings.push(clock.now());
  beginnings.splice(0, beginnings.length - lag - 1);
}

export const currentTurn = () => turn;

/** Whether a decision that is carried out now may have been made before something that happened in that turn. */
export const isRecent = (then) => turn - then <= lag;

/** No decision that is carried out now was made before this time. */
export const earliestDecision = () => beginnings[0] ?? 0;
