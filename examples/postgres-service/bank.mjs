// Service functions. One that calls others is a task too, so it is admitted once and has one deadline.
// Each hands its own task's signal down, so that inner calls stop when the outer caller is rejected.

export function createBank({ pool, read, transaction }) {
  async function getAccount(name, signal) {
    const [account] = await read('SELECT name, balance FROM accounts WHERE name = $1', [name], signal);
    return account;
  }

  const listTransfers = (name, signal) =>
    read('SELECT * FROM transfers WHERE $1 IN (payer, payee) ORDER BY id', [name], signal);

  const getStatement = (name, signal) =>
    pool.run(
      async ({ signal }) => {
        const account = await getAccount(name, signal);
        return account && { ...account, transfers: await listTransfers(name, signal) };
      },
      { signal },
    );

  /** The client chooses `id`, so that it can send a transfer again after a 503 or 504 without paying twice. */
  const transfer = (order, signal) =>
    pool.run(
      async ({ signal }) => {
        for (const name of [order.payer, order.payee]) if (!(await getAccount(name, signal))) return undefined;
        return transaction((client) => moveMoney(client, order), signal);
      },
      { signal },
    );

  return { getAccount, getStatement, transfer };
}

async function moveMoney(client, { id, payer, payee, amount }) {
  await client.query('INSERT INTO transfers VALUES ($1, $2, $3, $4)', [id, payer, payee, amount]);
  // In one order for everybody, or opposite transfers would deadlock.
  await client.query('SELECT FROM accounts WHERE name IN ($1, $2) ORDER BY name FOR NO KEY UPDATE', [payer, payee]);
  await client.query('UPDATE accounts SET balance = balance + $2 WHERE name = $1', [payee, amount]);
  await client.query('UPDATE accounts SET balance = balance - $2 WHERE name = $1', [payer, amount]);
  return { id, payer, payee, amount };
}
