// PostgreSQL behind a pool, with one connection for each slot.
import pg from 'pg';
import { Pool, PoolError } from 'spillway';

export const LIMITS = { concurrency: 4, maxQueue: 16 };

/** The SQLSTATE classes of a server in trouble: connection, resources, shutdown or timeout, and system. */
const SERVER_TROUBLE = /^(08|53|57|58)/;

/** Any other SQL error, such as a violated constraint, is an answer from a healthy server. */
export function isOutage(error) {
  if (error instanceof pg.DatabaseError) return SERVER_TROUBLE.test(error.code);
  // pg reports a lost connection as a plain Error.
  return !(error instanceof PoolError);
}

export function openDatabase({ url, totalTimeout }) {
  const pool = new Pool({
    name: 'postgres',
    ...LIMITS,
    totalTimeout,
    reentrant: true,
    breaker: { isFailure: isOutage, openFor: 1_000 },
  });
  const connections = new pg.Pool({
    connectionString: url,
    max: LIMITS.concurrency,
    // pg takes no signal, so these are what frees a slot once its caller has given up. The last is for a silent server.
    connectionTimeoutMillis: totalTimeout,
    statement_timeout: totalTimeout,
    query_timeout: 2 * totalTimeout,
  });
  // Unheard, a lost connection ends the process. Whoever was using it gets the error from its query.
  connections.on('error', () => {}).on('connect', (client) => client.on('error', () => {}));

  async function commitOrRollBack(work, signal) {
    const client = await connections.connect();
    let broken;
    try {
      await client.query('BEGIN');
      const result = await work(client);
      // The caller may have been told that it failed. Once COMMIT is sent, there is no taking it back.
      signal.throwIfAborted();
      await client.query('COMMIT');
      return result;
    } catch (error) {
      await client.query('ROLLBACK').catch((failure) => (broken = failure));
      throw error;
    } finally {
      client.release(broken);
    }
  }

  return {
    pool,

    /** Only for statements that are safe to repeat. */
    async read(text, values, signal) {
      const retry = { retries: 1, when: isOutage };
      const { rows } = await pool.run(() => connections.query(text, values), { signal, retry });
      return rows;
    },

    /**
     * Never retried: when a connection is lost, its COMMIT may have gone through.
     * `work` must use only its client, since the slot has no second connection.
     */
    transaction: (work, signal) => pool.run(({ signal }) => commitOrRollBack(work, signal), { signal }),

    async close() {
      await pool.close();
      await connections.end();
    },
  };
}
