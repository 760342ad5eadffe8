import { referenceAt, type Envelope } from "../events/envelope.js";
import { matches } from "../events/patterns.js";
import type { Logger } from "../monitor/logger.js";
import type { NewRun } from "../store/events.js";
import type { HandlerSet } from "../store/routes.js";
import { isIdOf, isKind, KINDS, type Kind } from "../stripe/kinds.js";
import { isDeletable } from "../stripe/paths.js";
import { at } from "../util/json.js";
import { digest } from "../util/text.js";
import type { Handler } from "./handler.js";
import { laneFor } from "./lane.js";
import { REFRESH, routeOfFollow, type Follow, type Target } from "./refreshes.js";
import { eventTopic, handlerSetOf, keyOfRoute, objectTopic, type Route } from "./routes.js";

/** The events of one change come in a burst. A refresh waits this long, so that they share a read. */
const GATHER_MS = 300;

/** The handlers of this code, and the runs that an event gets from them. */
export class Registry {
  readonly handlers: ReadonlyMap<string, Handler>;
  readonly mirrored: ReadonlySet<Kind>;
  /** The events that each handler needs, the refresh included. Whatever follows the copy is served by either format. */
  readonly patterns = new Map<string, string[]>();
  readonly routes: Route[] = [];
  readonly set: HandlerSet;
  /** The runs that this code executes: its handlers', and any refresh of a kind that it knows. */
  readonly executes: string[];

  constructor(
    { handlers, mirror, mode }: { handlers: Record<string, Handler>; mirror: readonly Kind[]; mode: string },
    private readonly log: Logger,
  ) {
    this.handlers = new Map(Object.entries(handlers));
    this.mirrored = new Set([
      ...mirror,
      ...Object.values(handlers).flatMap((handler) => (handler.trigger === "event" ? [] : handler.kind)),
    ]);
    for (const [name, handler] of this.handlers) {
      this.patterns.set(name, handler.trigger === "event" ? handler.patterns : eventsOf(handler.kind));
      const topics =
        handler.trigger === "event" ? handler.patterns.map(eventTopic) : [objectTopic(handler.trigger, handler.kind)];
      this.routes.push(...[...new Set(topics)].map((topic) => ({ handler: name, topic })));
    }
    if (this.mirrored.size > 0) this.patterns.set(REFRESH, [...this.mirrored].flatMap(eventsOf));
    this.executes = [...this.routes, ...Object.keys(KINDS).filter(isKind).map(refreshRoute)].map(keyOfRoute);
    this.routes.push(...[...this.mirrored].map(refreshRoute));
    this.set = handlerSetOf(mode === "live", this.routes.map(keyOfRoute));
  }

  /** `applies` can leave out some of the routes that the event takes. */
  runsFor(envelope: Envelope, body: string, applies: (route: Route) => boolean = () => true): NewRun[] {
    const runs: NewRun[] = [];
    for (const [name, handler] of this.handlers) {
      if (handler.trigger !== "event" || !matches(handler.patterns, envelope)) continue;
      if (applies({ handler: name, topic: eventTopic(envelope.type) }))
        runs.push({ handler: name, lane: laneFor(name, handler, envelope, body, this.log) });
    }

    for (const { kind, id } of changedBy(envelope)) {
      if (!this.mirrored.has(kind)) continue;
      const follows = this.follows(kind).filter((follow) => applies(routeOfFollow(follow, kind)));
      if (follows.length === 0 && !applies(refreshRoute(kind))) continue;
      const gone = isDeletable(kind) && envelope.type.replace(/^v1\./, "") === `${kind}.deleted`;
      runs.push({ ...this.refreshRun({ kind, id, account: envelope.account }, follows, gone), delayMs: GATHER_MS });
    }
    return runs;
  }

  /** `gone` says that there is other evidence of deletion, so a 404 can be believed. Equal refreshes merge until one starts. */
  refreshRun({ kind, id, account }: Target, follows: Follow[], gone = false): NewRun {
    const task = { kind, follows, gone };
    const lane = `refresh ${account} ${kind} ${id}`;
    return { handler: REFRESH, lane, objectId: id, task, mergeKey: digest(this.set.id, lane, JSON.stringify(task)) };
  }

  follows(kind: Kind): Follow[] {
    return [...this.handlers].flatMap(([name, handler]) =>
      handler.trigger !== "event" && handler.kind === kind ? { handler: name, trigger: handler.trigger } : [],
    );
  }
}

/** Every topic under which some handler could take this event. */
export function topicsOf(envelope: Envelope): string[] {
  const ofObjects = changedBy(envelope).flatMap(({ kind }) => [
    objectTopic("change", kind),
    objectTopic("payment", kind),
  ]);
  return [eventTopic(envelope.type), ...ofObjects];
}

function changedBy(envelope: Envelope): { kind: Kind; id: string }[] {
  const changed = [{ kind: envelope.kind, id: envelope.objectId }];
  // A dispute changes its charge, and no snapshot event of the charge says so.
  if (envelope.type === "charge.dispute.created")
    changed.push({ kind: "charge", id: referenceAt(at(envelope.event, "data", "object"), "charge") });
  return changed.flatMap(({ kind, id }) => (isKind(kind) && isIdOf(kind, id) ? { kind, id } : []));
}

function refreshRoute(kind: Kind): Route {
  return { handler: REFRESH, topic: objectTopic("refresh", kind) };
}

function eventsOf(kind: Kind): string[] {
  const own = KINDS[kind].events.flatMap((type) => [type, `v1.${type}`]);
  return kind === "charge" ? [...own, "charge.dispute.created", "v1.charge.disputed"] : own;
}
