import type pg from "pg";
import { at } from "../util/json.js";
import type { Database } from "./database.js";
import { sendScript } from "./pools.js";

/** All inboxes of a database share the channel, since a schema's name could be one of the application's channels. */
function payloadOf({ schema, livemode }: Database): string {
  return `${schema} ${livemode ? "live" : "test"}`;
}

/** In a transaction of its own. A commit that notifies takes a lock on the whole server, which no delivery should. */
export async function notify(db: Database): Promise<void> {
  await db.query("select pg_notify('stripe_inbox_runs', $1)", [payloadOf(db)]);
}

/**
 * Calls `heard` for each notification, for as long as this connection lasts. It does nothing behind a pooler, where
 * the process ids differ and the server's session would go on listening for other clients.
 */
export async function listen(db: Database, client: pg.PoolClient, heard: () => void): Promise<void> {
  const [server] = await sendScript<{ pid: number }>(client, "select pg_backend_pid() as pid");
  if (server?.pid !== at(client, "processID")) return;
  client.on("notification", ({ payload }) => payload === payloadOf(db) && heard());
  await sendScript(client, "listen stripe_inbox_runs");
  heard(); // One may have been sent while nobody listened.
}
