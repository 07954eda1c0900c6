// What the release left in Redis, opened by this build.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { assertRoomFor, assertStarted, perHour, startDeploy, suite } from './deploy.mjs';

describe('what the release stored', suite, () => {
  test('an update holds, though the new process declares the first limits', async (t) => {
    const { startOld, startNew } = await startDeploy(t, { concurrency: 5, rate: perHour(100) });
    const old = startOld();
    await old('update', { concurrency: 2, rate: perHour(3) });
    await old('close');

    const next = startNew();
    await next('hold', 5);
    await assertStarted(next, 2);
    await next('release');
    await assertStarted(next, 3);
  });

  for (const used of [7, 5000]) {
    test(`${used} starts still count against the rate`, async (t) => {
      const { startOld, startNew, read } = await startDeploy(t, { rate: perHour(used + 300) });
      const old = startOld();
      await old('run', used);
      await old('close');
      assert.equal(await read('ZCARD', 'starts'), used);
      await assertRoomFor(startNew(), 300);
    });
  }

  test('thousands of starts leave the window when their time is up', async (t) => {
    const { startOld, startNew } = await startDeploy(t, { rate: { limit: 3000, interval: 4000 } });
    const old = startOld();
    const earlier = await old('run', 3000);
    await old('close');
    const later = await startNew()('run', 3000);
    for (const [index, time] of later.entries()) assert.ok(time - earlier[index] >= 4000, `start ${index} came early`);
  });
});
