// The account of bench/quotas, with its batch and its interactive calls in different processes.
import { setTimeout as sleep } from 'node:timers/promises';
import { OURS } from '../../lib/contenders.mjs';
import { ACCOUNT, interactiveCalls, OTHER } from '../../quotas/load.mjs';
import { startProvider } from '../../quotas/provider.mjs';
import { scenarios } from '../../quotas/scenarios.mjs';
import { withFleet } from '../processes.mjs';

const { account, interactive } = scenarios;
const { limit, interval, burst } = ACCOUNT;

export const gateway = {
  rows: [OURS, 'bottleneck'].map((name) => ({ name })),
  duration: Math.ceil(interactiveCalls().at(-1).time),
  // The interactive calls begin after a third of this.
  leastDuration: interval,
  columns: { ...account.columns, ...interactive.columns },
  describe: ({ roundTrip }) =>
    `A batch in one process and streamed calls in another, through the openai SDK, ${roundTrip}. The provider's ` +
    `bucket holds a sixth of a minute of ${interval} ms, and another client takes ` +
    `${OTHER.least * 100}–${OTHER.most * 100}%. Waits are for a streamed call's first word.`,
  async measure({ name }, { url, duration }) {
    const provider = await startProvider();
    const settings = { name, url, duration, providerUrl: provider.url };
    const fleet = { file: new URL('member.mjs', import.meta.url), processes: 2, settings, onReady: provider.open };
    try {
      return await withFleet(fleet, async ({ reports }) => {
        await sleep(duration);
        const [batch, waits] = await reports();
        const { refused, asked, tokens, available } = provider.log;
        const elapsed = provider.elapsed();
        const ofBucket = asked / (burst + (elapsed * limit) / interval);
        return { ...waits, batchFailed: batch.failed, refused, used: tokens / available, elapsed, ofBucket };
      });
    } finally {
      provider.stop();
    }
  },
  goals({ [OURS]: ours }) {
    const figures = { ...ours, failed: ours.failed + ours.batchFailed };
    return Object.entries({ ...account.targets, ...interactive.targets }).map(([goal, isMet]) => [
      goal,
      isMet(figures),
    ]);
  },
  isSound: ({ ofBucket }) => ofBucket <= 1,
};
