import type { Services } from "../app/services.js";
import { referenceAt } from "../events/envelope.js";
import type { Decide } from "../queue/attempt.js";
import { Decision } from "../queue/outcomes.js";
import { PRIORITY, type ClaimedRun } from "../queue/run.js";
import { unlessHistory, type Target } from "../routing/refreshes.js";
import { listWhole } from "../stripe/lists.js";
import { completeObject } from "../stripe/objects.js";
import type { ReadOptions } from "../stripe/reader.js";
import type { JsonObject } from "../util/json.js";
import { isErased, readCopy } from "./objects.sql.js";
import { queueRefresh } from "./queue.js";
import { isOnlySubscription } from "./surveys.js";
import { writeCopy } from "./write.sql.js";
import { fingerprintOf, toWrite } from "./writes.js";

/** A subscription waits no longer than this for another's refresh, which may be failing. That alerts by itself. */
const MAX_WAIT_MS = 60_000;

/**
 * Access is derived from all of a customer's subscriptions. Some may be older than the inbox, and a replacement's
 * event may be late. So when one is new to the copy or stops giving access, the others are brought up to date first.
 */
export async function bringOtherSubscriptions(
  services: Services,
  run: ClaimedRun,
  subscription: JsonObject,
  read: ReadOptions,
  decide: Decide,
  early?: JsonObject[],
): Promise<void> {
  const { db, reader, registry } = services;
  const { account } = read;
  const customer = referenceAt(subscription, "customer");
  const targetOf = ({ id }: JsonObject): Target => ({ kind: "subscription", id: String(id), account });
  const copy = await readCopy(db, targetOf(subscription));
  const ends = !givesAccess(subscription) && copy?.fingerprint !== fingerprintOf(subscription);
  if (!customer || (copy && !ends)) return;
  if (
    !ends &&
    run.priority === PRIORITY.usual &&
    (await isOnlySubscription(db, account, String(subscription.id), customer))
  )
    return;

  // A replacement can have been made just before this one ended, and after the early list.
  const isEarlyOfUse = !ends && early?.some(({ id }) => id === subscription.id);
  const all = (isEarlyOfUse && early) || (await listWhole(reader, "subscription", { customer, status: "all" }, read));
  let late = false;
  for (const listed of all) {
    if (listed.id === subscription.id) continue;
    const target = targetOf(listed);
    const known = await readCopy(db, target);
    if (!known) {
      // Like a backfill, this only fills a gap and runs no handler.
      const other = await completeObject(reader, "subscription", listed, read, []);
      if (await writeCopy(db, null, await toWrite(services, target, other, { read, expanded: [] }))) continue;
    }
    // Many applications keep access while a payment is being retried.
    const gains = givesAccess(listed)
      ? !(known && givesAccess(known.data))
      : listed.status === "past_due" && known?.data.status !== "past_due";
    if (!ends || !gains || (await isErased(db, listed))) continue;
    await queueRefresh(services, target, { followers: registry.followers("subscription", account).map(unlessHistory) });
    late = true;
  }
  if (late && run.ageMs < MAX_WAIT_MS)
    decide(new Decision("defer", "Another subscription's copy is late.", 250 + run.ageMs / 4));
}

/** For a new subscription that somebody waits for: that list, to be read while the subscription itself is. */
export async function listOthersEarly(
  { db, reader }: Services,
  run: ClaimedRun,
  shown: JsonObject,
  read: ReadOptions,
): Promise<JsonObject[] | undefined> {
  const customer = referenceAt(shown, "customer");
  if (!customer || run.priority === PRIORITY.usual) return undefined;
  if (await readCopy(db, { kind: "subscription", id: String(shown.id), account: read.account })) return undefined;
  return listWhole(reader, "subscription", { customer, status: "all" }, read).catch(() => undefined);
}

function givesAccess({ status, pause_collection }: JsonObject): boolean {
  return (status === "active" || status === "trialing") && !pause_collection;
}
