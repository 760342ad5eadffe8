import type { Services } from "../app/services.js";
import { connectedAt } from "../stripe/events.js";
import type { ReadOptions } from "../stripe/reader.js";
import { endAbsences, readConnectedSince, saveConnectedSince } from "./accounts.sql.js";

/** An account that comes back goes on where it was. After a longer absence it starts afresh, as a new one does. */
const AWAY_DAYS = 30;

/** In Unix seconds. What a connected account did before it connected is not ours to handle. */
export async function connectedSince({ db, reader }: Services, read: ReadOptions): Promise<number> {
  const { account } = read;
  if (!account) return 0;
  const known = await readConnectedSince(db, account);
  if (known !== null) return known;
  const listed = await connectedAt(reader, read);
  await saveConnectedSince(db, account, listed);
  return listed;
}

/** Takes back the accounts that have been heard from since they were refused, and one that has just been `reached`. */
export async function takeAccountsBack({ db, monitor }: Services, reached: string | null = null): Promise<void> {
  for (const account of await endAbsences(db, AWAY_DAYS, reached)) {
    const message =
      `${account} is back after more than ${AWAY_DAYS} days, and starts afresh. To see what was paid in it ` +
      "unnoticed, run `stripe-inbox reconcile --since` with a time before it left.";
    monitor.alerts.raise({ kind: "recovery_gap", message }, account);
  }
}
