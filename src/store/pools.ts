import { resolve } from "node:path";
import pg from "pg";
import { openFolder } from "./embedded/folder.js";
import { EmbeddedPool } from "./embedded/pool.js";

const EMBEDDED_FOLDER = ".stripe-inbox";

/** How long the inbox waits for a connection, and for one of its own statements. */
export const DATABASE_TIMEOUT_MS = 5000;

const CONNECTING = { connectionTimeoutMillis: DATABASE_TIMEOUT_MS, keepAlive: true, allowExitOnIdle: true };

export function postgresPool(url: string, max: number): pg.Pool {
  return new pg.Pool({ ...CONNECTING, connectionString: url, max: Math.max(max, 10) + 1 });
}

/** Another pool with the same driver, address, credentials and hooks. */
export function poolLike(pool: pg.Pool, max: number): pg.Pool {
  // `pg` hides the password from a spread.
  const options = { ...pool.options, password: pool.options.password, ...CONNECTING, min: 0, max };
  const like: pg.Pool = Reflect.construct(pool.constructor, [options]);
  return like.on("connect", (client) => pool.emit("connect", client));
}

export async function closeIdle(pool: pg.Pool): Promise<void> {
  while (pool.idleCount > 0) (await pool.connect()).release(true);
}

/** With a `refusal`, every connection fails with that. */
export function embeddedPool(refusal: Error | undefined): pg.Pool {
  const folder = resolve(EMBEDDED_FOLDER);
  return new EmbeddedPool(() => (refusal ? Promise.reject(refusal) : openFolder(folder)), 100);
}

/** Sends statements that have no parameters in one round trip, and resolves to the rows of the last. */
export async function sendScript<Row extends object>(client: pg.PoolClient, text: string): Promise<Row[]> {
  const script = { text, query_timeout: DATABASE_TIMEOUT_MS };
  return [await client.query<Row>(script)].flat().at(-1)?.rows ?? [];
}
