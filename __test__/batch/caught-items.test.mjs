// A cooldown may begin after an item has been given its slot, and before it is called.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { freshLimit } from '../support/shared.mjs';
import { timedPool } from '../support/starts.mjs';
import { settle } from '../support/turns.mjs';

test('items that a cooldown has caught start in order, though their batch was moved between their starts', async (t) => {
  const { clock, pool, starts, note } = timedPool(t, { concurrency: 2 });
  pool.pause();
  // This gets its slot just before the first item.
  void pool.run(() => pool.cooldown(10) ?? clock.sleep(100));
  void pool.map([...'ab'], note, { id: 'batch' });
  await settle();
  pool.resume();
  await settle();
  pool.setPriority('batch', 1);
  pool.concurrency = 4;
  await clock.advance(9);
  clock.block(1);
  // Both items have their slots now, and a second cooldown catches them.
  assert.equal(pool.running, 3);
  pool.cooldown(10);
  await clock.advance(20);
  assert.deepEqual(starts, ['a@20', 'b@20']);
});

test('under a shared limit, an item whose key a cooldown has caught keeps the last slot of its batch from the next', async (t) => {
  const { clock, pool, starts, note } = timedPool(t, { perKey: {}, shared: freshLimit(t, { concurrency: 9 }) });
  const retry = { retries: 1, cooldown: 'key', after: () => 100 };
  const call = (item, _, { attempt }) => note(item) ?? (item === 'a' && attempt === 1 && Promise.reject('busy'));
  void pool.map([...'abc'], call, { key: 'k', concurrency: 1, retry });
  await clock.advance(100);
  assert.deepEqual(starts, ['a@0', 'a@100', 'b@100', 'c@100']);
});

/** Gives the items their slots together, behind a task that calls `coolDown` just before their calls. */
async function catchItems(pool, coolDown, submitItems) {
  pool.pause();
  void pool.run(coolDown, { priority: 1 });
  submitItems();
  await settle();
  pool.resume();
  await settle();
}

/** The scheduler gives out the id that was freed last, so after this, later tasks have lower ids. */
const reverseIds = (pool) => Promise.all(Array.from({ length: 8 }, () => pool.run(() => {})));

test('items that a cooldown of the pool has caught stay in order through a cooldown of their key', async (t) => {
  const { clock, pool, starts, note } = timedPool(t, { perKey: {} });
  await reverseIds(pool);
  await catchItems(
    pool,
    () => pool.cooldown(10),
    () => void pool.map([...'abc'], note, { key: 'k' }),
  );
  pool.cooldown(20, { key: 'k' });
  await clock.advance(20);
  assert.deepEqual(starts, ['a@20', 'b@20', 'c@20']);
});

for (const fair of [false, true]) {
  test(`caught items that are children stay in order without their slots, with fair: ${fair}`, async (t) => {
    const { clock, pool, starts, note } = timedPool(t, { perKey: { fair }, reentrant: true });
    await reverseIds(pool);
    void pool.run(() => Promise.all([pool.run(() => pool.cooldown(10)), pool.map([...'abc'], note, { key: 'k' })]));
    await settle();
    pool.cooldown(20, { key: 'k' });
    await clock.advance(20);
    assert.deepEqual(starts, ['a@20', 'b@20', 'c@20']);
  });
}

test('an item that is caught a second time stays ahead of one that was caught once', async (t) => {
  const { clock, pool, starts, note } = timedPool(t, { concurrency: 3, perKey: {} });
  await catchItems(
    pool,
    () => pool.cooldown(10, { key: 'k' }),
    () => void pool.map([...'ab'], note, { key: 'k' }),
  );
  pool.concurrency = 1;
  await clock.advance(9);
  clock.block(1);
  // Only the first item has a slot again.
  assert.equal(pool.running, 1);
  pool.cooldown(10, { key: 'k' });
  await clock.advance(20);
  assert.deepEqual(starts, ['a@20', 'b@20']);
});

test('a caught item does not pass a heavier one for which their batch has no room', async (t) => {
  const { clock, pool, starts, note } = timedPool(t, { perKey: { concurrency: 9 } });
  const items = [
    { name: 'a', key: 'k', weight: 2 },
    { name: 'b', key: 'k', weight: 1 },
    { name: 'other', key: 'j', weight: 2 },
  ];
  const call = ({ name }) => note(name) ?? (name === 'other' && clock.sleep(30));
  const options = { concurrency: 3, key: (item) => item.key, weight: (item) => item.weight };
  pool.cooldown(5, { key: 'k' });
  pool.cooldown(7, { key: 'j' });
  void pool.map(items, call, options);
  await clock.advance(4);
  clock.block(1);
  // The first two items have their slots now, and the third will take two of those.
  assert.equal(pool.running, 2);
  pool.cooldown(10, { key: 'k' });
  await clock.advance(40);
  assert.deepEqual(starts, ['other@7', 'a@37', 'b@37']);
});
