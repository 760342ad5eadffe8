import * as z from "zod";
import type { Services } from "../app/services.js";
import { readPlace, savePlace, type Chore } from "../queue/chores.sql.js";
import { choreTopic, RECONCILIATION } from "../routing/chores.js";
import { routeOfFollower } from "../routing/refreshes.js";
import { isCovered, type Route } from "../routing/routes.js";
import { patientRead } from "../stripe/listing.js";
import { isPaymentKind, PAYMENT_KINDS } from "../stripe/payment-rules.js";
import { isOrganisationKey } from "../stripe/reader.js";
import type { JsonObject } from "../util/json.js";
import { connectedSince } from "./accounts.js";
import { checkPayments, HOLD_BACK_SECONDS, lookAtUnderWay } from "./check-payments.js";
import { passes, unlessFuture, type Walk } from "./chore.js";
import { placesOfAllVersions } from "./chores.sql.js";
import { DAILY, restIn } from "./quiet.js";
import { checkSubscriptions } from "./subscriptions.js";
import { stepPlace } from "./under-way.js";

/** Times are in Unix seconds. */
const roundPlace = z.object({
  ...passes,
  /** From when on it has looked. */
  since: z.number().optional(),
  /** From when on it knows all that is under way. `look` is set until it has listed that for the first time. */
  watchedSince: z.number().optional().transform(unlessFuture),
  look: stepPlace.optional(),
  /** Of the pass that is under way. */
  beganAt: z.number().optional().transform(unlessFuture),
  place: stepPlace.optional(),
});

/** What tells how far a place has come, the most telling first. */
const TIMES = ["checkedAt", "beganAt", "watchedSince"] as const;

type Place = z.output<typeof roundPlace>;
type Round = Awaited<ReturnType<typeof roundOf>>;

/** Once a day, compares one kind at Stripe with what the handlers have been given, and queues what is missing. */
export const walkRound: Walk = async function* (services, chore, stored, signal) {
  const round = await roundOf(services, chore, stored);
  const { kind, first, addedMs } = round;
  let { saved } = round;
  const restMs = await restIn(services, chore.account, DAILY);
  // A first pass waits until it can cover all the time before the handlers were added. The first look does not wait.
  const waitMs = Math.max(restMs(saved), Math.min(addedMs - Date.now(), 0) + 1000 * HOLD_BACK_SECONDS);
  if (waitMs > 0 || saved.look) for await (saved of firstLook(services, round, signal)) yield saved;

  const { checkedAt, beganAt = Date.now() / 1000 } = saved;
  if (saved.beganAt === undefined && waitMs > 0) {
    if (!("since" in stored) && (checkedAt || saved.watchedSince)) yield saved;
    return waitMs;
  }

  const read = patientRead(chore.account, signal);
  let { found = 0, watchedSince } = saved;
  if (saved.beganAt === undefined)
    if (!watchedSince || (await hasOtherVersionPassed(services, round, checkedAt ?? watchedSince)))
      watchedSince = beganAt;
  const current = { ...saved, watchedSince, beganAt };
  if (kind === "subscription") {
    for await (const { place } of checkSubscriptions(services, read, saved.place)) yield { ...current, place };
  } else {
    const since = Math.max(first, await connectedSince(services, read));
    const coveredUntil = Math.min(beganAt, Math.max(since, checkedAt ?? 0));
    const wasWatched = !!watchedSince && watchedSince < Math.min(beganAt, coveredUntil + HOLD_BACK_SECONDS);
    const pass = { kind, account: chore.account, read, since, beganAt, coveredUntil, wasWatched, place: saved.place };
    for await (const { missed, place } of checkPayments(services, pass))
      yield { ...current, found: (found += missed), place };
  }
  yield { since: first, watchedSince, checkedAt: beganAt, count: found };
  return restMs({ checkedAt: beganAt });
};

/** For a process that works without the chores. A chore goes on from the place that this saves. */
export async function takeFirstLook(services: Services, signal: AbortSignal): Promise<void> {
  const { db, registry, reader, settings } = services;
  if (!reader.hasKey || isOrganisationKey(settings.apiKey)) return;
  for (const kind of PAYMENT_KINDS.filter((one) => registry.paymentFollowers(one, null).length > 0)) {
    const chore = { handler: RECONCILIATION, topic: choreTopic(registry.set.id), kind, account: null };
    const round = await roundOf(services, chore, await readPlace(db, chore));
    for await (const place of firstLook(services, round, signal)) {
      signal.throwIfAborted();
      await savePlace(db, chore, place);
    }
  }
}

/** It comes at once when the handlers are first seen, and again when they come back from a long absence. */
async function* firstLook(services: Services, round: Round, signal: AbortSignal): AsyncGenerator<Place> {
  const { kind, chore, saved, firstSeen: since } = round;
  const isKnown = !saved.look && (saved.watchedSince ?? saved.checkedAt ?? saved.beganAt) !== undefined;
  if (kind === "subscription" || isKnown || since > Date.now() / 1000 + HOLD_BACK_SECONDS) return;

  const { watchedSince: beganAt = Math.max(since, Date.now() / 1000), look: place } = saved;
  const { account } = chore;
  const pass = { kind, account, read: patientRead(account, signal), since, beganAt, place };
  for await (const look of lookAtUnderWay(services, pass)) yield { ...saved, watchedSince: beganAt, look };
  yield { ...saved, watchedSince: beganAt, look: undefined };
}

async function roundOf(services: Services, chore: Chore, stored: JsonObject) {
  const { registry } = services;
  const { account } = chore;
  const kind = isPaymentKind(chore.kind) ? chore.kind : ("subscription" as const);
  const followers =
    kind === "subscription" ? registry.followers(kind, account) : registry.paymentFollowers(kind, account);
  const routes = followers.map((follower) => routeOfFollower(follower, { kind, account }));
  const history = await services.ready();
  const firstSeen = Math.min(...routes.map((route) => history.firstSecond(route)));
  const first = kind === "subscription" ? firstSeen : Math.min(...routes.map((one) => history.earliestSecond(one)));
  const addedMs = Math.max(...routes.map((route) => history.addedMs(route)));
  const round = { chore, kind, routes, first, firstSeen, addedMs };

  // A new version goes on from where another had come that checked this list for the same handlers.
  const isStated = routes.some(({ handler }) => registry.handlers.get(handler)?.since);
  const [best] = ("since" in stored ? [] : await versionsOf(services, round))
    .filter(({ coversOurs, since }) => coversOurs && (since === undefined ? !isStated : since <= first))
    .sort((a, b) => TIMES.map((field) => (b[field] ?? 0) - (a[field] ?? 0)).find(Boolean) ?? 0);
  const place = roundPlace.parse(best ?? stored);
  const isOutdated = kind !== "subscription" && TIMES.every((field) => (place[field] ?? 0) < firstSeen);
  const saved: Place = { ...(isOutdated ? roundPlace.parse({}) : place), since: first };
  return { ...round, saved };
}

/** Code that lacks one of our handlers forgets what has ended as soon as its own have had it. */
async function hasOtherVersionPassed(services: Services, round: Round, time: number): Promise<boolean> {
  return (await versionsOf(services, round)).some(
    ({ coversOurs, checkedAt = 0, beganAt = 0 }) => !coversOurs && Math.max(checkedAt, beganAt) > time,
  );
}

async function versionsOf({ db }: Services, { chore, routes }: { chore: Chore; routes: Route[] }) {
  return (await placesOfAllVersions(db, chore)).map(({ routeKeys, place }) => ({
    ...roundPlace.parse(place),
    coversOurs: routes.every((route) => isCovered(route, routeKeys)),
  }));
}
