import { sharedNow } from '../../lib/timing.mjs';
import { serve, settings } from '../serve.mjs';
import { contenders } from './contenders.mjs';

const { limit, leave } = await contenders[settings.name](settings.url);

// Exported, so that no limit is collected as garbage while it is measured.
export const runs = Array.from({ length: settings.limits }, (_, index) => limit(`idle-${index}`));
await Promise.all(runs.map((run) => run(async () => {})));

await serve([], () => {
  const leftAt = sharedNow();
  // From here on, only the contender can keep the process alive.
  process.channel.unref();
  leave();
  return leftAt;
});
