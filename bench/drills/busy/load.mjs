// The two ways to load the server. `request(patience)` resolves with a status, or with undefined if none came in time.
import { arrivalsUntil } from '../arrivals.mjs';
import { isDuring, PATIENCE } from '../drills.mjs';
import { latencyAt } from '../figures.mjs';
import { COUNTED } from './drills.mjs';

const OK = 200;
const REFUSED = 503;
const LONG_PATIENCE = 10_000;
const CAPACITY = { callers: 4, requestsEach: 100 };

async function oneByOne(request, count) {
  for (let sent = 0; sent < count; sent++) await request(LONG_PATIENCE);
}

export const warmUp = (request) => oneByOne(request, 50);

/** Answers a second, to a few callers who each ask again at once, so that the server neither idles nor falls behind. */
export async function capacityOf(request) {
  const { callers, requestsEach } = CAPACITY;
  const start = performance.now();
  await Promise.all(Array.from({ length: callers }, () => oneByOne(request, requestsEach)));
  return (callers * requestsEach * 1000) / (performance.now() - start);
}

/** Sends `rate` requests a second at random, whatever the server does, and gives the figures. */
export async function offerLoad(request, rate, seed) {
  const arrivals = arrivalsUntil(COUNTED.to, () => ({ rate }), seed);
  const origin = performance.now();
  const now = () => performance.now() - origin;

  async function send(sentAt) {
    const status = await request(sentAt + PATIENCE - now());
    if (![OK, REFUSED, undefined].includes(status)) throw new Error(`The server answered ${status}`);
    const settledAt = now();
    return { sentAt, settledAt, status: settledAt - sentAt <= PATIENCE ? status : undefined };
  }

  const pending = [];
  for (const { time } of arrivals) {
    for (let early = time - now(); early > 0; early = time - now()) {
      await new Promise((resolve) => setTimeout(resolve, Math.ceil(early)));
    }
    pending.push(send(time));
  }

  const sends = (await Promise.all(pending)).filter(({ sentAt }) => isDuring(COUNTED, sentAt));
  const withStatus = (wanted) => sends.filter(({ status }) => status === wanted);
  return {
    perSecond: (withStatus(OK).length * 1000) / (COUNTED.to - COUNTED.from),
    answerP99: latencyAt(0.99, withStatus(OK)),
    refused: withStatus(REFUSED).length / sends.length,
    unanswered: withStatus(undefined).length / sends.length,
  };
}
