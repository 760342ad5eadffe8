import * as z from "zod";
import type { Database } from "../db/database.js";
import { readPlace, type Chore } from "../queue/chores.sql.js";
import { ANY_CODE, SURVEY } from "../routing/chores.js";
import { listPlace } from "../stripe/listing.js";
import { subscriptionsOwnedBy } from "./links.sql.js";

/*
 * Two questions cost a read for each subscription: which Checkout Session made it, and which others its customer has.
 * A survey answers one of them for all subscriptions at once, from a whole list.
 */
export const surveyKind = z.enum(["checkout.session", "subscription"]);
export type SurveyKind = z.output<typeof surveyKind>;

/** A survey is repeated, and its list of a customer's subscriptions trusted, within this many seconds. */
export const FRESH_SECONDS = 24 * 3600;

/** Times are in Unix seconds: when the last whole pass began, and when the one that is under way did. */
const surveyPlace = z.object({
  through: z.number().optional(),
  beganAt: z.number().optional(),
  place: listPlace.optional(),
});

export function surveyChore(kind: SurveyKind, account: string | null): Chore {
  return { handler: SURVEY, topic: ANY_CODE, kind, account };
}

export async function readSurvey(db: Database, kind: SurveyKind, account: string | null) {
  return surveyPlace.parse(await readPlace(db, surveyChore(kind, account)));
}

export async function isSurveyed(db: Database, kind: SurveyKind, account: string | null): Promise<boolean> {
  const { through = 0 } = await readSurvey(db, kind, account);
  return Math.abs(Date.now() / 1000 - through) < FRESH_SECONDS;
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
