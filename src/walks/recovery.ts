import * as z from "zod";
import type { Services } from "../app/services.js";
import { listAccounts } from "../copy/accounts.sql.js";
import { catchUp } from "../deploys/catch-up.js";
import type { Envelope } from "../events/envelope.js";
import { readPlace, savePlace, type Chore } from "../queue/chores.sql.js";
import { storeEvents, toRow, type NewEvent } from "../receive/store.sql.js";
import { choreTopic, RECOVERY } from "../routing/chores.js";
import { isCovered, scopeOf, scopesFor, type Route } from "../routing/routes.js";
import { topicsOf } from "../routing/runs-for-event.js";
import { subscribedTypes } from "../stripe/destinations.js";
import { listConnections, RETENTION_SECONDS } from "../stripe/events.js";
import { patientRead } from "../stripe/listing.js";
import { isOrganisationKey } from "../stripe/reader.js";
import { cacheSuccess } from "../util/async.js";
import { codeOf, InboxError } from "../util/errors.js";
import { plural } from "../util/text.js";
import { connectedSince } from "./accounts.js";
import { endAbsences, isRevoked } from "./accounts.sql.js";
import { passes, unlessFuture, type Walk } from "./chore.js";
import { placesOfAllVersions } from "./chores.sql.js";
import { inDeliveredVersion } from "./event-versions.js";
import { deliveredFormats } from "./known-events.sql.js";
import { findMissing } from "./missing-events.js";
import { CONNECTED_RECOVERY, restIn, type Pace } from "./quiet.js";
import { scheduleChores } from "./schedule.js";

const OWN_RECOVERY: Pace = { every: 15 * 60, turn: 0, longest: 0 };
/** Each pass goes back this far behind the last, since Stripe can list an event late. */
const OVERLAP_SECONDS = 3600;
/** A scheduled pass leaves the newest events to their deliveries, which are still on the way. */
const HOLD_BACK_SECONDS = 60;
/** A span is held in memory to be stored oldest first. It has at most so many events, to fit in a cron call. */
const SPAN_EVENTS = 600;

/** Times are in Unix seconds. */
const recoveryPlace = z.object({
  ...passes,
  /** No event before this is missing. */
  through: z
    .number()
    .nullish()
    .transform((seconds) => unlessFuture(seconds ?? undefined)),
  /** While a pass is under way: the span to try next. */
  span: z.object({ from: z.number(), length: z.number() }).optional(),
});
type Place = z.output<typeof recoveryPlace>;

/** Finds the events of one account that never arrived. */
export const walkEvents: Walk = async function* (services, chore, saved, signal) {
  const { account } = chore;
  const pace = isConnected(services, account) ? CONNECTED_RECOVERY : OWN_RECOVERY;
  const restMs = await restIn(services, account, pace);
  let place = recoveryPlace.parse(saved);
  // A new version keeps a quiet account's turn, or each such deploy would read them all.
  if (pace === CONNECTED_RECOVERY && place.checkedAt === undefined && !place.span) {
    const checkedAt = (await sweptThrough(services, chore)) ?? undefined;
    if (restMs({ checkedAt }) > 1000 * pace.every) yield (place = { ...place, checkedAt });
  }
  if (place.span || restMs(place) === 0) for await (place of sweep(services, chore, place, { signal })) yield place;
  return restMs(place);
};

/** A pass over all accounts now. `since` reaches into history. Resolves to how many events it found. */
export async function recover(services: Services, since?: Date): Promise<number> {
  const { db, reader, registry, settings } = services;
  reader.requireKey("Recovery");
  if (registry.patterns.size === 0)
    throw new InboxError(
      "missing_setting",
      "Recovery looks for the events that handlers need, and this inbox has no handlers.",
    );
  await catchUp(services);
  await scheduleChores(services);

  const failures: unknown[] = [];
  let recovered = 0;
  for (const { account, disconnected } of await listAccounts(db, settings.apiKey)) {
    const chore = { handler: RECOVERY, topic: choreTopic(registry.set.id), kind: "event", account };
    const { checkedAt, through } = recoveryPlace.parse(await readPlace(db, chore));
    const how = { byHand: true, since: since && Math.floor(since.getTime() / 1000) };
    // One account's trouble does not keep the others from their turn.
    try {
      // It may be back, and the event that says so may be lost.
      if (account && (disconnected || (await isRevoked(db, account)))) {
        const [newest] = await listConnections(reader, patientRead(account));
        if (newest?.connects === false) continue;
        await endAbsences(db, account);
      }
      for await (const place of sweep(services, chore, { checkedAt, through }, how)) {
        await savePlace(db, chore, { ...place, span: undefined });
        recovered += place.span ? 0 : (place.count ?? 0);
      }
    } catch (error) {
      if (codeOf(error) !== "account_revoked") failures.push(error);
    }
  }
  alertOnRecovered(services, recovered);
  if (failures.length > 0) throw failures[0];
  return recovered;
}

/** One pass, from old to new. It yields its place after each span, so that a crash loses no progress. */
async function* sweep(
  services: Services,
  chore: Chore,
  place: Place,
  how: { signal?: AbortSignal; byHand?: boolean; since?: number },
): AsyncGenerator<Place> {
  const { db, reader, monitor } = services;
  const { account } = chore;
  const [history, now, read] = [
    await services.ready(),
    Math.floor(Date.now() / 1000),
    patientRead(account, how.signal),
  ];
  const swept = await sweptThrough(services, chore);
  const start = Math.max(history.start, isConnected(services, account) ? await connectedSince(services, read) : 0);
  const unswept = Math.floor(Math.max(start, swept ?? 0));
  if (
    !place.span &&
    (how.since ?? unswept) < now - RETENTION_SECONDS &&
    (!isConnected(services, account) || swept !== null)
  ) {
    const from = new Date((how.since ?? unswept) * 1000).toISOString();
    const message =
      `Events from ${from} until 30 days ago can no longer be listed${account ? ` for ${account}` : ""}. ` +
      `Run \`stripe-inbox reconcile --repair --since ${from}\` for the payments, ` +
      "and `stripe-inbox verify --repair` to bring the copy up to date.";
    monitor.alerts.raise({ kind: "recovery_gap", message });
  }

  const search = {
    read,
    delivered: await deliveredFormats(db),
    applies: (route: Route, envelope: Envelope) =>
      how.since !== undefined || history.owes(route, envelope.created, topicsOf(envelope)),
    subscribed: cacheSuccess(() => subscribedTypes(reader)),
  };
  // Asked by hand, it looks a little ahead, since Stripe's clock may be ahead of ours.
  const end = how.byHand ? now + HOLD_BACK_SECONDS : now - HOLD_BACK_SECONDS;
  let from = Math.max(
    how.since ?? Math.floor(Math.max(start, (swept ?? 0) - OVERLAP_SECONDS)),
    now - RETENTION_SECONDS,
  );
  if (place.span) from = Math.max(from, Math.min(place.span.from, unswept + 1));
  let { through, found = 0 } = place;
  let crowded = place.span !== undefined;
  for (let length = place.span?.length ?? end - from; from <= end;) {
    const span = { from, through: Math.min(from + length, end) };
    const missing = await findMissing(services, {
      ...search,
      span,
      limit: span.through > from ? SPAN_EVENTS : Infinity,
    });
    if ("crowdedFrom" in missing) {
      // First it tries what lies before the crowd. If that is crowded too, it halves.
      length = Math.max(0, Math.floor((missing.crowdedFrom - 1 - from) / (crowded ? 2 : 1)));
    } else {
      const stored = await store(services, await inDeliveredVersion(services, missing.events, read));
      if (!how.byHand) alertOnRecovered(services, stored, isConnected(services, account));
      found += stored;
      // This machine's clock may be ahead of Stripe's. A pass that began after the last one's end proves nothing.
      if ((how.since ?? 0) <= unswept) through = Math.max(through ?? 0, Math.min(span.through, now, reader.answeredAt));
      from = span.through + 1;
      length = Math.ceil((missing.listed < SPAN_EVENTS / 8 ? 8 : 1.25) * length) + 1;
    }
    crowded = "crowdedFrom" in missing;
    if (from <= end) yield { ...place, through, found, span: { from, length } };
  }
  yield { checkedAt: now, count: found, through };
}

/** How far the account has been swept for all of this code's routes, by this version or by any other that had them. */
async function sweptThrough(services: Services, chore: Chore): Promise<number | null> {
  const versions = (await placesOfAllVersions(services.db, chore)).flatMap(({ routeKeys, place }) => {
    const { through } = recoveryPlace.parse(place);
    return through === undefined ? [] : { routeKeys, through };
  });
  if (versions.length === 0) return null;
  const furthest = (some: typeof versions): number => Math.max(...some.map(({ through }) => through));
  const history = await services.ready();
  const ofRoutes = services.registry.routes.map((route) =>
    Math.max(furthest(versions.filter(({ routeKeys }) => isCovered(route, routeKeys))), history.addedMs(route) / 1000),
  );
  return Math.min(furthest(versions), ...ofRoutes);
}

/** An organisation's members are swept as often as an own account is. */
function isConnected({ settings }: Services, account: string | null): boolean {
  return !scopesFor("own", isOrganisationKey(settings.apiKey)).includes(scopeOf(account));
}

async function store({ db, monitor, newRuns, registry }: Services, events: NewEvent[]): Promise<number> {
  let count = 0;
  for (let start = 0; start < events.length; start += 100) {
    const batch = events.slice(start, start + 100);
    const stored = await storeEvents(
      db,
      registry.set.id,
      batch.map((event) => toRow(event)),
    );
    for (const { envelope } of batch.filter((_, index) => stored[index] === "new")) {
      monitor.log.info({ event: envelope.id, type: envelope.type }, `recovered ${envelope.id} ${envelope.type}`);
      monitor.counters.delivery("recovered");
      count++;
    }
    newRuns.ring();
  }
  return count;
}

function alertOnRecovered({ monitor }: Services, count: number, ofConnected = false): void {
  const message =
    `Recovered ${plural(count, "event")} that never arrived. ` +
    "The endpoint is missing deliveries: run `stripe-inbox doctor`." +
    (ofConnected ? " Then run `stripe-inbox recover`, since quiet accounts are read less often." : "");
  if (count > 0) monitor.alerts.raise({ kind: "events_recovered", message, count });
}
