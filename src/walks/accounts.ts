import type { Services } from "../app/services.js";
import { listConnections } from "../stripe/events.js";
import type { ReadOptions } from "../stripe/reader.js";
import { AWAY_DAYS, readConnectedSince, saveConnectedSince, wasConnectedBefore } from "./accounts.sql.js";

/** In Unix seconds. What a connected account did before it connected is not ours to handle. */
export async function connectedSince({ db, reader, monitor }: Services, read: ReadOptions): Promise<number> {
  const { account } = read;
  if (!account) return 0;
  const { since, wasLongAway } = await readConnectedSince(db, account);
  if (since !== null && !wasLongAway) return since;

  const first = (await listConnections(reader, read)).at(-1);
  const isNew = first?.connects && !(await wasConnectedBefore(db, account, first.created));
  const found = Math.max(since ?? 0, isNew ? first.created : 0);
  if (wasLongAway && found > (since ?? 0)) {
    const message =
      `${account} is back after more than ${AWAY_DAYS} days, and starts afresh. To see what was paid in it ` +
      "unnoticed, run `stripe-inbox reconcile --since` with a time before it left.";
    monitor.alerts.raise({ kind: "recovery_gap", message }, account);
  }
  await saveConnectedSince(db, account, found);
  return found;
}
