import * as z from "zod";
import type { Services } from "../app/services.js";
import { PaymentLinks } from "../copy/links.js";
import { readCopies } from "../copy/objects.sql.js";
import { isSurveyed } from "../copy/surveys.js";
import { announce } from "../queue/wake.sql.js";
import { SUBSCRIBER } from "../routing/subscribers.js";
import { listPlace, patientRead } from "../stripe/listing.js";
import type { ReadOptions } from "../stripe/reader.js";
import { isForbidden } from "../stripe/refusals.js";
import { askOwnerAgain, fillGaps } from "../subscribers/fill.js";
import { accessOf } from "../subscribers/standing.js";
import { liveSubscriptionIds, readStandings, storeStanding } from "../subscribers/subscribers.sql.js";
import { trackAgain } from "../subscribers/track.js";
import { compareWithWalks, listedThrough, noteListed, noteWalked } from "../subscribers/walked.js";
import { passes, unlessFuture, type Walk } from "./chore.js";
import { DAILY, restIn } from "./quiet.js";
import { survey } from "./survey.js";

const walkPlace = z.object({
  ...passes,
  /** Of the pass that is under way, in Unix seconds. */
  beganAt: z.number().optional().transform(unlessFuture),
  /** Where it is in Stripe's list, and then among the known subscriptions. */
  place: listPlace.optional(),
  after: z.string().optional(),
});

/**
 * At first sight, for a new version and then daily: stores the subscriptions that are not known, and judges the known
 * ones again. What a new `givesAccess` changes runs no handler, and a new `findUser` only corrects what one was told.
 */
export const walkSubscribers: Walk = async function* (services, { account }, stored, signal) {
  const { db } = services;
  const saved = walkPlace.parse(stored);
  const { checkedAt, beganAt = Date.now() / 1000 } = saved;
  const restMs = await restIn(services, account, DAILY);
  const through = await listedThrough(services, account);
  const isFirst = through === null;
  const { sameFinder, sameRule, isRuleKnown } = await compareWithWalks(services, account);
  if (saved.beganAt === undefined && !isFirst && sameFinder && sameRule && restMs(saved) > 0) return restMs(saved);

  const read = patientRead(account, signal);
  let { after } = saved;
  if (after === undefined) {
    if (isFirst) for await (const _ of surveySessions(services, read)) yield { checkedAt, beganAt };
    const gaps = { since: sameFinder ? through : null, askAgain: !sameFinder, place: saved.place };
    for await (const place of fillGaps(services, read, gaps)) yield { checkedAt, beganAt, place };
    // What it has just listed, it has judged.
    if (isFirst) await noteWalked(services, account);
    await noteListed(services, account, beganAt);
  }
  for (after ??= ""; !isFirst;) {
    const ids = await liveSubscriptionIds(db, account, after);
    if (ids.length === 0) break;
    await judgeAgain(services, read, ids, isRuleKnown);
    yield { checkedAt, beganAt, after: (after = ids.at(-1) ?? "") };
  }

  await noteWalked(services, account);
  await announce(db, SUBSCRIBER);
  services.newRuns.ring();
  yield { checkedAt: beganAt };
  return restMs({ checkedAt: beganAt });
};

/** One list tells the Checkout Session of every subscription. A restricted key need not be able to read it. */
async function* surveySessions(services: Services, read: ReadOptions): AsyncGenerator<void> {
  try {
    if (!(await isSurveyed(services.db, "checkout.session", read.account)))
      yield* survey(services, "checkout.session", read);
  } catch (error) {
    if (!isForbidden(error)) throw error;
  }
}

/** Under an old rule, access differs because time has passed or an invoice's event was lost. That is news. */
async function judgeAgain(services: Services, read: ReadOptions, ids: string[], isRuleKnown: boolean): Promise<void> {
  const { db } = services;
  const { account } = read;
  const copies = await readCopies(db, "subscription", account, ids);
  for (const last of (await readStandings(db, account, ids)).values()) {
    const copy = copies.get(last.id);
    // A newer copy has a run of its own.
    if (copy?.version !== last.version) continue;
    const links = new PaymentLinks(services, read);
    const now = await accessOf(services, links, copy.data, last);
    if (now.access !== last.access && isRuleKnown) await trackAgain(services, account, last.id);
    else if (now.access !== last.access || now.firstPayment !== last.firstPayment)
      await storeStanding(
        db,
        account,
        Object.assign(last, now, { data: copy.data, ended: false, onlyOver: last.version }),
        [],
      );
    if (last.userId === null && last.ours) await askOwnerAgain(services, links, last);
  }
}
