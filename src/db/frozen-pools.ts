import type pg from "pg";
import { setForSession } from "./pools.js";

const IDLE_MS = 30_000;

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
      await setForSession(client.on("error", ignore), "idle_session_timeout", String(IDLE_MS), "0").catch(ignore);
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
