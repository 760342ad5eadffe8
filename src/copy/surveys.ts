import * as z from "zod";
import { referenceAt } from "../events/envelope.js";
import { linksOfSession } from "./links.js";
import type { Services } from "../app/services.js";
import type { Database } from "../db/database.js";
import { readSurvey, subscriptionsOwnedBy, writeLinks, writeSurvey, type Link } from "./links.sql.js";
import { listAll } from "../stripe/listing.js";
import type { ReadOptions } from "../stripe/reader.js";
import type { JsonObject } from "../util/json.js";

/*
 * Two questions cost a read for each subscription: which Checkout Session made it, and which others its customer has.
 * A survey answers one of them for all subscriptions at once, from a whole list.
 */
const SURVEYS = {
  "checkout.session": linksOfSession,
  subscription: (subscription: JsonObject): Link[] => [
    { id: String(subscription.id), name: "owner", customerId: referenceAt(subscription, "customer"), value: true },
  ],
};

export const surveyKind = z.enum(["checkout.session", "subscription"]);

/** A survey is repeated, and its list of a customer's subscriptions trusted, within this many seconds. */
const FRESH_SECONDS = 24 * 3600;

export async function isSurveyed(db: Database, kind: keyof typeof SURVEYS, account: string | null): Promise<boolean> {
  const { through = 0 } = await readSurvey(db, kind, account);
  return Math.abs(Date.now() / 1000 - through) < FRESH_SECONDS;
}

/** Goes on with a survey from where it stopped, and yields after each page. */
export async function* survey(
  { db, reader }: Services,
  kind: keyof typeof SURVEYS,
  read: ReadOptions,
): AsyncGenerator<void> {
  const { account } = read;
  const { through, beganAt = Date.now() / 1000, place } = await readSurvey(db, kind, account);
  // A session can complete for a day after it was made. A subscription that the last survey saw is still known.
  const params = through ? { created: { gte: Math.floor(Math.min(through, beganAt) - 2 * FRESH_SECONDS) } } : {};
  for await (const page of listAll(reader, { kind, read, livemode: db.livemode, params, place })) {
    await writeLinks(db, account, page.objects.flatMap(SURVEYS[kind]));
    await writeSurvey(db, kind, account, { through, beganAt, place: page.place });
    yield;
  }
  await writeSurvey(db, kind, account, { through: beganAt });
}

/** Whether a fresh survey has found this subscription, and no other of its customer. */
export async function isOnlySubscription(
  db: Database,
  account: string | null,
  id: string,
  customer: string,
): Promise<boolean> {
  const owned = await subscriptionsOwnedBy(db, account, customer);
  return owned.length === 1 && owned[0] === id && isSurveyed(db, "subscription", account);
}
