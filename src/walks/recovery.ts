import { setTimeout as sleep } from "node:timers/promises";
import type { Envelope } from "../events/envelope.js";
import type { History } from "../routing/history.js";
import { topicsOf } from "../routing/registry.js";
import { isCovered, keyOfRoute, scopeOf, scopesFor, type Route } from "../routing/routes.js";
import { doChore } from "../queue/chore.js";
import type { Services } from "../app/services.js";
import {
  forgetFuturePlaces,
  hasDisconnected,
  isLeftBehind,
  listAccounts,
  markSwept,
  markTried,
  type SweptAccount,
} from "./accounts.sql.js";
import { storeEvents, toRow, type NewEvent } from "../receive/store.sql.js";
import { deliveredFormats } from "./known-events.sql.js";
import { subscribedTypes } from "../stripe/destinations.js";
import { connectedAt, RETENTION_SECONDS } from "../stripe/events.js";
import { isOrganisationKey } from "../stripe/reader.js";
import { cacheSuccess } from "../util/async.js";
import { codeOf, InboxError } from "../util/errors.js";
import { plural } from "../util/text.js";
import { catchUp } from "../deploys/catch-up.js";
import { findMissing, type Search } from "./missing-events.js";
import { SweepPlace } from "./place.js";
import { inDeliveredVersion } from "./event-versions.js";

export const RECOVERY = "recovery";
const EVERY_MS = 15 * 60_000;
/** A platform may have thousands of accounts, and each costs a read. */
const CONNECTED_EVERY_SECONDS = 4 * 3600;
/** Each sweep goes back this far behind the last: events can be listed late, and old code may have swept during a deploy. */
const OVERLAP_SECONDS = 3600;
/** An automatic sweep leaves the newest events to their deliveries, which are still on the way. */
const HOLD_BACK_SECONDS = 60;
/** A span is held in memory to be stored oldest first. It has at most so many events, to fit in a cron call. */
const SPAN_EVENTS = 600;
const PATIENCE_MS = 120_000;

interface Sweep {
  automatic: boolean;
  /** In Unix seconds. It overrides the watermark, and when the handlers were first seen. */
  since?: number;
  signal: AbortSignal;
  subscribed: Search["subscribed"];
}

/** Finds the events that never arrived, after waiting for any other process that is doing so. Resolves to how many. */
export async function recover(services: Services, since?: Date): Promise<number> {
  services.reader.requireKey("Recovery");
  if (services.registry.patterns.size === 0)
    throw new InboxError(
      "missing_setting",
      "Recovery looks for the events that handlers need, and this inbox has no handlers.",
    );
  await catchUp(services);
  for (; ; await sleep(200)) {
    const recovered = await doChore(services, { name: RECOVERY, everyMs: 0 }, (signal) =>
      sweep(services, { automatic: false, since: since && Math.floor(since.getTime() / 1000), signal }),
    );
    if (recovered !== null) return recovered;
  }
}

/** The same, if there is a key and no process has done it for these handlers in the last 15 minutes. */
export async function recoverIfDue(services: Services, stop?: AbortSignal): Promise<void> {
  const { db, reader, registry } = services;
  if (!reader.hasKey || registry.patterns.size === 0) return;
  const behind = await isLeftBehind(db, registry.set.routeKeys, EVERY_MS / 1000 + HOLD_BACK_SECONDS);
  await doChore(services, { name: RECOVERY, everyMs: behind ? 60_000 : EVERY_MS, signal: stop }, (signal) =>
    sweep(services, { automatic: true, signal }),
  );
}

async function sweep(services: Services, asked: Omit<Sweep, "subscribed">): Promise<number> {
  const how = { ...asked, subscribed: cacheSuccess(() => subscribedTypes(services.reader)) };
  await forgetFuturePlaces(services.db, Date.now() / 1000 + OVERLAP_SECONDS);
  const failures: unknown[] = [];
  let recovered = 0;
  for (const account of await listAccounts(services.db)) {
    how.signal.throwIfAborted();
    // One account's trouble does not keep the others from their turn.
    try {
      for await (const count of sweepAccount(services, account, how)) recovered += count;
    } catch (error) {
      // Its watermark stays, so that nothing is lost if access comes back.
      if (codeOf(error) !== "account_revoked") failures.push(error);
      else
        await Promise.all([markTried(services.db, account.account), new SweepPlace(services, account.account).clear()]);
    }
  }
  if (recovered > 0) {
    const message = `Recovered ${plural(recovered, "event")} that never arrived. The endpoint is missing deliveries: run \`stripe-inbox doctor\`.`;
    services.monitor.alerts.raise({ kind: "events_recovered", message, count: recovered });
  }
  if (failures.length > 0) throw failures[0];
  return recovered;
}

/** Goes from old to new, and moves the watermark after each span, so that a crash loses no progress. */
async function* sweepAccount(services: Services, swept: SweptAccount, how: Sweep): AsyncGenerator<number> {
  const { account, secondsSinceTried } = swept;
  const { routeKeys } = services.registry.set;
  const history = await services.ready();
  const sweptThrough = placeOf(swept, routeKeys, history);
  const now = Math.floor(Date.now() / 1000);
  const place = new SweepPlace(services, account);
  const unfinished = how.automatic ? await place.read(now) : null;
  // An organisation's key has no account of its own. Its members are swept as often as an own account is.
  const organisation = isOrganisationKey(services.settings.apiKey);
  if (organisation && account === null) return;
  const connected = !scopesFor("own", organisation).includes(scopeOf(account));
  if (connected && how.automatic && !unfinished && Math.abs(secondsSinceTried ?? Infinity) < CONNECTED_EVERY_SECONDS)
    return;
  if (connected && (await hasDisconnected(services.db, account))) return;

  const read = { account, patienceMs: PATIENCE_MS, signal: how.signal };
  // What an account did before it connected is not ours to handle. A long gap may mean that it connected anew.
  const mayBeNew = swept.since === null || (sweptThrough ?? 0) < now - RETENTION_SECONDS;
  const since = connected && mayBeNew ? await connectedAt(services.reader, read) : (swept.since ?? 0);

  const unswept = Math.floor(Math.max(history.start, since, sweptThrough ?? 0));
  const resume = Math.floor(Math.max(history.start, since, (sweptThrough ?? 0) - OVERLAP_SECONDS));
  if ((how.since ?? unswept) < now - RETENTION_SECONDS && (!connected || sweptThrough !== null)) {
    const message = `Events from ${new Date((how.since ?? unswept) * 1000).toISOString()} until 30 days ago can no longer be listed${account ? ` for ${account}` : ""}. Run \`stripe-inbox verify --repair\` to bring the copy up to date.`;
    services.monitor.alerts.raise({ kind: "recovery_gap", message });
  }

  const search = {
    read,
    delivered: await deliveredFormats(services.db),
    applies: (route: Route, envelope: Envelope) =>
      how.since !== undefined || history.owes(route, envelope.created, topicsOf(envelope)),
    subscribed: how.subscribed,
  };
  // Asked by hand, it looks a little ahead, since Stripe's clock may be ahead of ours.
  const end = how.automatic ? now - HOLD_BACK_SECONDS : now + HOLD_BACK_SECONDS;
  let from = Math.max(how.since ?? resume, now - RETENTION_SECONDS);
  if (unfinished) from = Math.max(from, Math.min(unfinished.from, unswept));
  let crowded = unfinished !== null;
  const beganAt = Math.min(unfinished?.beganAt ?? now, now);
  for (let length = unfinished?.length ?? end - from; from <= end;) {
    if (how.automatic) await place.save({ beganAt, from, length });
    const through = Math.min(from + length, end);
    const missing = await findMissing(services, {
      ...search,
      span: { from, through },
      limit: through > from ? SPAN_EVENTS : Infinity,
    });
    if ("crowdedFrom" in missing) {
      // First it tries what lies before the crowd. If that is crowded too, it halves.
      length = Math.max(0, Math.floor((missing.crowdedFrom - 1 - from) / (crowded ? 2 : 1)));
      crowded = true;
      continue;
    }
    crowded = false;
    yield* store(services, await inDeliveredVersion(services, missing.events, read));
    // This machine's clock may be ahead of Stripe's.
    if ((how.since ?? 0) <= unswept)
      await markSwept(services.db, account, routeKeys, {
        since,
        through: Math.min(through, now, services.reader.answeredAt),
      });
    from = through + 1;
    length = Math.ceil((missing.listed < SPAN_EVENTS / 8 ? 8 : 1.25) * length) + 1;
  }
  if ((how.since ?? 0) <= unswept) await place.clear();
}

/** How far the account has been swept for all of these routes, in Unix seconds. */
function placeOf({ sweptThrough, routesBehind }: SweptAccount, routeKeys: string[], history: History): number | null {
  const places = history.routes
    .filter((route) => isCovered(route, routeKeys))
    .map((route) => Math.max(routesBehind[keyOfRoute(route)] ?? Infinity, route.firstSeenMs / 1000));
  return sweptThrough && Math.min(sweptThrough, ...places);
}

async function* store({ db, monitor, newRuns, registry }: Services, events: NewEvent[]): AsyncGenerator<number> {
  for (let start = 0; start < events.length; start += 100) {
    const stored = await storeEvents(
      db,
      registry.set.id,
      events.slice(start, start + 100).map((event) => toRow(event)),
    );
    const fresh = stored.flatMap((result, index) => (result === "new" ? (events[start + index]?.envelope ?? []) : []));
    for (const { id, type } of fresh) {
      monitor.log.info({ event: id, type }, `recovered ${id} ${type}`);
      monitor.counters.delivery("recovered");
    }
    newRuns.ring();
    yield fresh.length;
  }
}
