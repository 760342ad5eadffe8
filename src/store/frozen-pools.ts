import type pg from "pg";
import { at } from "../util/json.js";
import { DATABASE_TIMEOUT_MS } from "./pools.js";

const IDLE_MS = 30_000;

/** Behind a pooler, which is where the process ids differ, the setting would outlive this client. */
const END_WHEN_IDLE = `select set_config('idle_session_timeout', '${IDLE_MS}', false)
  where current_setting('idle_session_timeout', true) = '0' and pg_backend_pid() = $1`;

/**
 * A frozen process cannot close its idle connections, so the server is told to. When the process thaws, the pool
 * lends none that the server may have ended.
 */
export function expireWhenIdle(pool: pg.Pool): pg.Pool {
  const releasedAt = new WeakMap<pg.PoolClient, number>();
  const connect: () => Promise<pg.PoolClient> = pool.connect.bind(pool);
  const ignore = (): void => {};

  async function connectFresh(): Promise<pg.PoolClient> {
    const client = await connect();
    const since = releasedAt.get(client);
    if (since === undefined) {
      const statement = { text: END_WHEN_IDLE, values: [at(client, "processID")], query_timeout: DATABASE_TIMEOUT_MS };
      await client.on("error", ignore).query(statement).catch(ignore);
    } else if (Date.now() - since > IDLE_MS / 2) {
      client.release(true);
      return connectFresh();
    }
    return client;
  }

  pool.on("release", (_, client) => releasedAt.set(client, Date.now()));
  Reflect.set(pool, "connect", (callback?: (error: unknown, client?: pg.PoolClient, release?: () => void) => void) =>
    callback
      ? void connectFresh().then((client) => callback(undefined, client, client.release.bind(client)), callback)
      : connectFresh(),
  );
  return pool;
}
