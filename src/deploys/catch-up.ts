import type { Services } from "../app/services.js";
import { readEnvelope } from "../events/envelope.js";
import type { NewRun } from "../queue/run.js";
import type { History } from "../routing/history.js";
import { handlerSetOf, isCovered, type HandlerSet } from "../routing/routes.js";
import { runsFor, topicsOf } from "../routing/runs-for-event.js";
import { queueMissedChanges } from "../subscribers/subscribers.sql.js";
import { plural } from "../util/text.js";
import { eventsRoutedBy, findLackingSets, reroute, type RoutedEvent } from "./catch-up.sql.js";

/**
 * Gives this code's handlers the events that other code stored without them, in a rolling deploy or after a rollback.
 * It can stop at any point, since each event remembers which routes it has been through. Resolves to how many runs.
 */
export async function catchUp(services: Services, signal?: AbortSignal): Promise<number> {
  const { db, registry, monitor, newRuns } = services;
  const history = await services.noteWorking();
  let queued = 0;
  for (const lacking of await findLackingSets(db, registry.set.routeKeys)) {
    const both = handlerSetOf(db.livemode, [...lacking.routeKeys, ...registry.set.routeKeys]);
    for (let since: string | undefined = lacking.since; since && !signal?.aborted;) {
      const events = await eventsRoutedBy(db, lacking.id, since);
      if (events.length === 0) break;
      const missed = events.map((event) => ({
        seq: event.seq,
        receivedAt: event.receivedAt,
        runs: missedRuns(services, history, lacking, event),
      }));
      queued += await reroute(db, { from: lacking.id, to: both }, missed);
      newRuns.ring();
      since = events.at(-1)?.receivedAt;
    }
  }
  const ofSubscribers = [...registry.handlers].flatMap(([name, { trigger }]) => (trigger === "subscriber" ? name : []));
  if (ofSubscribers.length > 0) await queueMissedChanges(db, ofSubscribers);
  if (queued > 0) monitor.log.info({ queued }, `queued ${plural(queued, "run")} for events that other code received`);
  return queued;
}

function missedRuns({ registry }: Services, history: History, routedBy: HandlerSet, event: RoutedEvent): NewRun[] {
  const envelope = readEnvelope(event.body ?? "");
  if (!envelope || !event.body) return [];
  const runs = runsFor(registry, envelope, event.body, (route) => {
    if (isCovered(route, routedBy.routeKeys) || event.receivedMs < history.addedMs(route)) return false;
    // Recovery can bring in history, which this code would have left alone.
    return event.source === "webhook" || history.owes(route, envelope.created, topicsOf(envelope));
  });
  // A twin gets no second run, but is still a reason to refresh.
  return runs.filter((run) => !event.twin || run.type === "refresh");
}
