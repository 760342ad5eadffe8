import * as z from "zod";
import { REFRESH } from "../routing/refreshes.js";
import type { Services } from "../app/services.js";
import {
  BURST,
  handOutPage,
  keepParked,
  parkRefreshes,
  queuePager,
  savePager,
  timeNow,
  unparkRefreshes,
} from "../copy/pages.sql.js";
import type { ClaimedRun } from "../queue/run.js";
import { RateLimited } from "../stripe/budget.js";
import { ENTITLEMENTS, type Kind } from "../stripe/kinds.js";
import { isTooDeepToList, listAll } from "../stripe/listing.js";
import type { ReadOptions } from "../stripe/reader.js";
import { at } from "../util/json.js";
import { describeError } from "../util/text.js";
import { isSurveyed, survey, surveyKind } from "../copy/surveys.js";

const LOOK_EVERY_MS = 1000;
/** A pager works this long at a time, so that a serverless process can end. */
const SLICE_MS = 2000;
/** After this many failures in a row, a pager gives a list up, and what it needs from it is fetched singly. */
const MAX_FAILURES = 3;
/** The rate limit counts as a failure once it has let no page through for this long. */
const MAX_LIMITED_MS = 120_000;
/** Stripe lists these only by customer. */
const UNLISTED: Kind[] = [ENTITLEMENTS, "payment_method"];

/** How far a pager has come. It is stored with its run. */
export const pagerProgress = z.object({
  /** When the oldest parked refresh's event happened, in Unix seconds. */
  since: z.number().default(() => Date.now() / 1000),
  failures: z.number().default(0),
  limitedSince: z.number().optional(),
  /** The surveys to make first, how many of them are over, and how many pages they may still cost. */
  surveys: z.array(surveyKind).default([]),
  surveysOver: z.number().default(0),
  surveyPages: z.number().default(0),
  /** Set once it reads the lists: which one, where, and how many more pages may bring next to nothing. */
  listing: z
    .object({
      list: z.number(),
      credit: z.number(),
      place: z.object({ list: z.number(), after: z.string().optional() }).optional(),
    })
    .optional(),
});

type Progress = z.output<typeof pagerProgress>;

/** Makes a function for refreshes to call as they start. It queues a pager where many of their kind are waiting. */
export function burstWatcher({ db, reader, newRuns }: Services): (kind: Kind, account: string | null) => Promise<void> {
  const lookedAt = new Map<Kind, number>();
  return async (kind, account) => {
    if (UNLISTED.includes(kind) || isTooDeepToList(reader.expansionsOf(kind))) return;
    if (Date.now() - (lookedAt.get(kind) ?? 0) < LOOK_EVERY_MS) return;
    lookedAt.set(kind, Date.now());
    const task = { kind, follows: [], gone: false, pages: {} };
    const run = { handler: REFRESH, lane: `pages ${account} ${kind}`, objectId: `pages of ${kind}`, task };
    if (await queuePager(db, { kind, account }, run)) newRuns.ring();
  };
}

/**
 * One slice of a pager's run. It parks the waiting refreshes of a kind, and reads lists for them for as long as that
 * costs fewer reads than fetching each. Resolves to whether it has finished.
 */
export async function readPages(
  services: Services,
  run: ClaimedRun,
  kind: Kind,
  progress: Progress,
  signal: AbortSignal,
): Promise<boolean> {
  const { db } = services;
  const read = { account: run.account, patienceMs: SLICE_MS, haste: "page" as const, signal };
  const deadline = Date.now() + SLICE_MS;
  try {
    for await (const _ of allPages(services, run, kind, progress, read)) {
      forgetFailures(progress);
      if (Date.now() >= deadline) return false;
    }
  } catch (error) {
    if (signal.aborted) throw error;
    if (error instanceof RateLimited && Date.now() - (progress.limitedSince ??= Date.now()) < MAX_LIMITED_MS)
      throw error;
    if (goesOnAfter(error, services, kind, progress)) return false;
  } finally {
    await savePager(db, run, progress);
  }
  await unparkRefreshes(db, run);
  return true;
}

/** Counts and logs a failure. A pager that gives up a survey goes on without it. */
function goesOnAfter(error: unknown, { monitor }: Services, kind: Kind, progress: Progress): boolean {
  const surveyed = progress.surveys[progress.surveysOver];
  const listed = surveyed ?? kind;
  if (++progress.failures < MAX_FAILURES) {
    monitor.log.warn({ kind }, `A page of ${listed} failed, and is read again: ${describeError(error)}`);
    return true;
  }
  monitor.log.warn({ kind }, `A list of ${listed} failed, so each is fetched singly: ${describeError(error)}`);
  if (!surveyed) return false;
  progress.surveysOver++;
  forgetFailures(progress);
  return true;
}

function forgetFailures(progress: Progress): void {
  progress.failures = 0;
  progress.limitedSince = undefined;
}

async function* allPages(
  services: Services,
  run: ClaimedRun,
  kind: Kind,
  progress: Progress,
  read: ReadOptions,
): AsyncGenerator<void> {
  const { db, reader } = services;
  if (!progress.listing) await park(services, run, kind, progress);
  let left = await keepParked(db, run);
  if (left > 0) yield* makeSurveys(services, progress, read);

  const expanded = reader.expansionsOf(kind);
  // Lists are newest first. A renewal's invoice is new, and its subscription has just begun a period.
  const lists =
    kind === "subscription" ? [{ current_period_start: { gte: Math.floor(progress.since) - 3600 } }, {}] : [{}];
  const fullCredit = (): number => 2 + left / BURST;

  for (const [list, filter] of lists.entries()) {
    if (left <= 0 || list < (progress.listing?.list ?? 0)) continue;
    const listing = progress.listing?.list === list ? progress.listing : { list, credit: fullCredit() };
    progress.listing = listing;
    let askedAt = await timeNow(db);
    const params = { ...filter, expand: expanded.map((path) => `data.${path}`) };
    for await (const page of listAll(reader, { kind, read, livemode: db.livemode, params, place: listing.place })) {
      const served = await handOutPage(db, run, { objects: page.objects, askedAt, expanded });
      services.newRuns.ring();
      left -= served;
      listing.place = page.place;
      listing.credit = Math.min(listing.credit - 1 + served / 2, Math.max(listing.credit, fullCredit()));
      if (left <= 0 || listing.credit <= 0) break;
      yield;
      askedAt = await timeNow(db);
    }
  }
}

async function park({ db }: Services, run: ClaimedRun, kind: Kind, progress: Progress): Promise<void> {
  const { since, uncopied, unlinked } = await parkRefreshes(db, run, { kind, account: run.account });
  progress.since = Math.min(progress.since, since ?? Infinity);
  const questions = {
    "checkout.session": kind === "subscription" || kind === "invoice" ? unlinked : 0,
    subscription: kind === "subscription" ? uncopied : 0,
  };
  for (const one of surveyKind.options) {
    progress.surveyPages += questions[one] / 4;
    if (questions[one] >= BURST / 2 && !progress.surveys.includes(one)) progress.surveys.push(one);
  }
  await savePager(db, run, progress);
}

async function* makeSurveys(services: Services, progress: Progress, read: ReadOptions): AsyncGenerator<void> {
  for (const kind of progress.surveys.slice(progress.surveysOver)) {
    try {
      if (progress.surveyPages > 0 && !(await isSurveyed(services.db, kind, read.account)))
        for await (const _ of survey(services, kind, read)) {
          if (--progress.surveyPages <= 0) break;
          yield;
        }
    } catch (error) {
      // A restricted key need not be able to read Checkout Sessions.
      if (at(error, "statusCode") !== 403) throw error;
    }
    progress.surveysOver++;
  }
}
