import { resolve } from "node:path";
import pg from "pg";
import { at } from "../util/json.js";
import { ChannelBindingClient } from "./channel-binding.js";
import { openFolder } from "./embedded/folder.js";
import { EmbeddedPool } from "./embedded/pool.js";
import type { DatabaseUrl } from "./url.js";

const EMBEDDED_FOLDER = ".stripe-inbox";

/** How long the inbox waits for a connection, and for one of its own statements. */
export const DATABASE_TIMEOUT_MS = 5000;

const CONNECTING = { connectionTimeoutMillis: DATABASE_TIMEOUT_MS, keepAlive: true, allowExitOnIdle: true };

/** For storing, claiming and heartbeats. A serverless process has one, since there are many such. */
const OWN_CONNECTIONS = 4;

/** How many connections the handlers' pool gets, and how many the inbox keeps for itself. A pool of one serves both. */
export function shareConnections(
  concurrency: number,
  serverless: boolean,
  limit = Infinity,
): { pool: number; own: number } {
  const own = serverless ? 1 : Math.min(OWN_CONNECTIONS, Math.ceil(limit / 4));
  return { own, pool: Math.max(1, Math.min(Math.max(concurrency, 10) + 1, limit - own)) };
}

export function postgresPool({ connectionString, searchPath, channelBinding }: DatabaseUrl, max: number): pg.Pool {
  const onConnect = searchPath
    ? (client: pg.ClientBase) => setForSession(client, "search_path", searchPath)
    : undefined;
  const binding = channelBinding === "disable" ? {} : { Client: ChannelBindingClient, channelBinding };
  // oxlint-disable-next-line typescript/no-misused-promises -- pg waits for it, though its types say void
  return new pg.Pool({ ...CONNECTING, ...binding, connectionString, max, onConnect });
}

/** It does nothing behind a pooler, where the process ids differ and the setting would outlive this client. */
export async function setForSession(
  client: pg.ClientBase,
  name: string,
  value: string,
  onlyIf?: string,
): Promise<void> {
  const statement = {
    text: `select set_config($1, $2, false)
           where pg_backend_pid() = $3 and ($4::text is null or current_setting($1, true) = $4)`,
    values: [name, value, at(client, "processID"), onlyIf],
    query_timeout: DATABASE_TIMEOUT_MS,
  };
  await client.query(statement);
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

/** Sends statements that have no parameters in one round trip, and resolves to the rows of one: the last by default. */
export async function sendScript<Row extends object>(
  client: pg.Pool | pg.PoolClient,
  text: string,
  which = -1,
): Promise<Row[]> {
  const script = { text, query_timeout: DATABASE_TIMEOUT_MS };
  return [await client.query<Row>(script)].flat().at(which)?.rows ?? [];
}
