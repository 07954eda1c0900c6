// The controls that go by a task's id, and the one that looks inside a pool.
import { hit } from './coverage.mjs';
import { randomId } from './options.mjs';
import { fail } from './verdict.mjs';

export function setPriority({ random }, { pool, open }) {
  const id = randomId(random);
  const moved = pool.setPriority(id, random.pick([-1, 0, 1, 2, random.fraction()]));
  // A batch has no `work`. A task that has been called is no waiter.
  const movable = [...open].filter(({ options, work }) => options?.id === id && !(work?.attempts > 0)).length;
  if (moved > movable) fail('more waiters were moved than have the id', { id, moved, movable });
  if (moved > 0) hit('seen', 'moved');
}

export function inspect({ random }, { pool }) {
  const limit = random.pick([0, 1, 5, 100]);
  const { running, waiting } = pool.inspect({ limit });
  for (const infos of [running, waiting]) {
    if (infos.length > limit) fail('`inspect` went past its limit', { limit, infos });
    if (infos.some(({ age }, index) => !(age >= 0) || age > infos[index - 1]?.age))
      fail('`inspect` did not list the oldest first', infos);
  }
  const wasCalled = ({ state, attempt }) => state !== 'waiting' && attempt > 0;
  if (!running.every(wasCalled) || waiting.some(wasCalled)) fail('a task is in the wrong list', { running, waiting });
}
