import * as z from "zod";
import type { Services } from "../app/services.js";
import { blockForPages, BURST, handOutPage, keepBlocked, stopWaitingForPages, timeNow } from "../copy/pages.sql.js";
import { isSurveyed, surveyKind } from "../copy/surveys.js";
import { paymentsOfPages } from "../payments/pages.js";
import { savePlace } from "../queue/chores.sql.js";
import type { ClaimedRun } from "../queue/run.js";
import { parseKind, type Kind } from "../stripe/kinds.js";
import { listAll, listPlace } from "../stripe/listing.js";
import type { ReadOptions } from "../stripe/reader.js";
import { isForbidden } from "../stripe/refusals.js";
import { RateLimited } from "../util/errors.js";
import { describeError } from "../util/text.js";
import { SLICE_MS, type Walk } from "./chore.js";
import { survey } from "./survey.js";

/** After this many failures in a row, a pager gives a list up, and what it needs from it is fetched singly. */
const MAX_FAILURES = 3;
/** The rate limit counts as a failure once it has let no page through for this long. */
const MAX_RATE_LIMITED_MS = 120_000;

/** How far a pager has come. It is stored with its run. */
const pagerProgress = z.object({
  /** When the oldest blocked refresh's event happened, in Unix seconds. */
  since: z.number().default(() => Date.now() / 1000),
  failures: z.number().default(0),
  rateLimitedSince: z.number().optional(),
  /** The surveys to make first, how many of them are over, and how many pages they may still cost. */
  surveys: z.array(surveyKind).default([]),
  surveysOver: z.number().default(0),
  surveyPages: z.number().default(0),
  /** Set once it reads the lists: which one, where, and how many more pages may bring next to nothing. */
  listing: z
    .object({
      list: z.number(),
      credit: z.number(),
      place: listPlace.optional(),
    })
    .optional(),
});

type Progress = z.output<typeof pagerProgress>;

/** Blocks the waiting refreshes of a kind, and reads lists for them while that costs fewer reads than fetching each. */
export const walkPages: Walk = async function* (services, run, saved, signal) {
  const [kind, progress] = [parseKind(run.kind), pagerProgress.parse(saved)];
  const read = { account: run.account, patienceMs: SLICE_MS, priority: "page" as const, signal };
  for (let goesOn = true; goesOn;) {
    try {
      for await (const _ of allPages(services, run, kind, progress, read)) yield progress;
      goesOn = false;
    } catch (error) {
      signal.throwIfAborted();
      const waits =
        error instanceof RateLimited && Date.now() - (progress.rateLimitedSince ??= Date.now()) < MAX_RATE_LIMITED_MS;
      goesOn = waits || goesOnAfter(error, services, kind, progress);
      if (goesOn) yield progress;
      if (waits) throw error;
    }
  }
  await stopWaitingForPages(services.db, run);
  return undefined;
};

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
  progress.rateLimitedSince = undefined;
}

async function* allPages(
  services: Services,
  run: ClaimedRun,
  kind: Kind,
  progress: Progress,
  read: ReadOptions,
): AsyncGenerator<void> {
  const { db, reader } = services;
  if (!progress.listing) await block(services, run, kind, progress);
  let left = await keepBlocked(db, run);
  if (left > 0) yield* makeSurveys(services, progress, read);

  const expanded = reader.expansionsOf(kind);
  const payments = paymentsOfPages(services, kind, read);
  // Lists are newest first. A renewal's invoice is new, and its subscription has just begun a period.
  const lists =
    kind === "subscription" ? [{ current_period_start: { gte: Math.floor(progress.since) - 3600 } }, {}] : [{}];
  const fullCredit = (): number => 2 + left / BURST;

  for (const [list, filter] of lists.entries()) {
    if (left <= 0 || list < (progress.listing?.list ?? 0)) continue;
    const listing = progress.listing?.list === list ? progress.listing : { list, credit: fullCredit() };
    progress.listing = listing;
    let askedAt = await timeNow(db);
    const params = { ...filter, expand: [...expanded, ...payments.expand].map((path) => `data.${path}`) };
    for await (const page of listAll(reader, { kind, read, livemode: db.livemode, params, place: listing.place })) {
      const objects = await payments.bring(page.objects);
      const served = await handOutPage(db, run, { objects, askedAt, expanded });
      services.newRuns.ring();
      forgetFailures(progress);
      left -= served;
      listing.place = page.place;
      listing.credit = Math.min(listing.credit - 1 + served / 2, Math.max(listing.credit, fullCredit()));
      if (left <= 0 || listing.credit <= 0) break;
      yield;
      askedAt = await timeNow(db);
    }
  }
}

async function block({ db }: Services, run: ClaimedRun, kind: Kind, progress: Progress): Promise<void> {
  const { since, uncopied, unlinked } = await blockForPages(db, run);
  progress.since = Math.min(progress.since, since ?? Infinity);
  const questions = {
    "checkout.session": kind === "subscription" || kind === "invoice" ? unlinked : 0,
    subscription: kind === "subscription" ? uncopied : 0,
  };
  for (const one of surveyKind.options) {
    progress.surveyPages += questions[one] / 4;
    if (questions[one] >= BURST / 2 && !progress.surveys.includes(one)) progress.surveys.push(one);
  }
  await savePlace(db, run, progress, run);
}

async function* makeSurveys(services: Services, progress: Progress, read: ReadOptions): AsyncGenerator<void> {
  for (const kind of progress.surveys.slice(progress.surveysOver)) {
    try {
      if (progress.surveyPages > 0 && !(await isSurveyed(services.db, kind, read.account)))
        for await (const _ of survey(services, kind, read)) {
          forgetFailures(progress);
          if (--progress.surveyPages <= 0) break;
          yield;
        }
    } catch (error) {
      // A restricted key need not be able to read Checkout Sessions.
      if (!isForbidden(error)) throw error;
    }
    progress.surveysOver++;
  }
}
