import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { assertUnavailable } from '../support/connecting.mjs';
import { called, redisSuite, startFleet } from '../support/fleet.mjs';
import { until } from '../support/http.mjs';
import { hold } from '../support/pools.mjs';

const setRights = (fleet, ...rules) => fleet.redis.command('ACL', 'SETUSER', 'default', ...rules);

describe('a command that the server refuses is named, with the remedy', redisSuite, () => {
  for (const command of ['TIME', 'HMGET', 'HSET', 'ZADD', 'ZCARD', 'ZRANGE', 'PEXPIREAT', 'EVALSHA', 'SUBSCRIBE']) {
    test(`${command}, if it is renamed`, async (t) => {
      const fleet = await startFleet(t, {}, { 'rename-command': [command, 'OTHER'] });
      const member = fleet.join();
      hold(member.pool);
      await assertUnavailable(member, new RegExp(`server refuses ${command}\\b.*\`rename-command\``));
    });

    test(`${command}, if the user lacks the right, and the remedy ends the outage`, async (t) => {
      const fleet = await startFleet(t);
      const right = command.toLowerCase();
      await setRights(fleet, `-${right}`);
      const member = fleet.join();
      const task = hold(member.pool);
      await assertUnavailable(member, new RegExp(`may not run ${command}\\b.*ACL SETUSER <user> \\+${right}\``));
      await setRights(fleet, `+${right}`);
      await called(task);
    });
  }

  test('PUBLISH, whose name the script chooses as it runs', async (t) => {
    const fleet = await startFleet(t, {}, { 'rename-command': ['PUBLISH', 'OTHER'] });
    const [holder, waiter] = [20_000, 20_001].map((lease) => fleet.join({ lease }));
    const task = hold(holder.pool);
    await called(task);
    hold(waiter.pool);
    await fleet.untilInLine(1);
    task.finish();
    // The outage ends with the next call that has nobody to tell.
    await until(() => holder.errors.length > 0);
    assert.match(holder.errors[0].message, /server refuses PUBLISH.* in a script/);
  });

  for (const rule of ['resetkeys', 'resetchannels']) {
    test(`after ${rule}, the patterns are named instead`, async (t) => {
      const fleet = await startFleet(t);
      await setRights(fleet, rule);
      await assertUnavailable(fleet.join(), /ACL SETUSER <user> ~spillway:\* &spillway:\*/);
    });
  }

  test('another error of a command is not called a refusal', async (t) => {
    const fleet = await startFleet(t);
    await fleet.redis.command('SET', fleet.key('state'), 'text');
    await assertUnavailable(fleet.join(), /WRONGTYPE.*The script was calling HMGET$/);
  });
});
