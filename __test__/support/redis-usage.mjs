// What a limit costs its Redis, in counts that do not depend on the machine's speed.

/** Has Redis log every command from now on. Resolves with a function that lists the script calls since. */
export async function logScriptCalls(redis) {
  await redis.command('CONFIG', 'SET', 'slowlog-max-len', 1e6, 'slowlog-log-slower-than', 0);
  const [, ownAddress] = /\baddr=(\S+)/.exec(await redis.command('CLIENT', 'INFO'));
  await redis.command('SLOWLOG', 'RESET');
  return async () => {
    const calls = [];
    let commands = 0;
    // A command is logged when it ends, so a script follows the commands that it ran.
    // Valkey gives those the address of the script's caller, so a handshake is counted with the script that follows it.
    for (const [, , , [name], client] of (await redis.command('SLOWLOG', 'GET', -1)).reverse()) {
      if (/^evalsha$/i.test(name)) {
        calls.push({ commands });
        commands = 0;
      } else if (client !== ownAddress) {
        commands++;
      }
    }
    return calls;
  };
}

export const mostCommands = (calls) => Math.max(...calls.map(({ commands }) => commands));

/** The bytes that all keys take. */
export async function bytesStored({ redis, keys }) {
  const sizes = await Promise.all((await keys()).map((key) => redis.command('MEMORY', 'USAGE', key, 'SAMPLES', 0)));
  return sizes.reduce((sum, size) => sum + size, 0);
}
