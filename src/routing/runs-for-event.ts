import { referenceAt, type Envelope } from "../events/envelope.js";
import { matches } from "../events/patterns.js";
import type { NewRun } from "../queue/run.js";
import { changedBy } from "../stripe/changes.js";
import { snapshotTypeOf, type Kind } from "../stripe/kinds.js";
import { isDeletable } from "../stripe/paths.js";
import { isPaymentKind, kindsGoing, paymentShownBy, reportsPayment } from "../stripe/payment-rules.js";
import { at } from "../util/json.js";
import { kindsOf, type Handler } from "./handler.js";
import { laneFor } from "./lane.js";
import {
  refreshRoute,
  routeOfFollower,
  unlessHistory,
  WHOLE_ONLY,
  type RefreshTask,
  type Target,
} from "./refreshes.js";
import { platformOf, type Registry } from "./registry.js";
import { eventTopic, objectTopic, scopeOf, type Route } from "./routes.js";
import { priorityOf } from "./urgency.js";

// What an event gets from the handlers of this code.

/** The events of one change come in a burst. A refresh waits this long, so that they share a read. Not an order. */
const GATHER_MS = 300;

/** `applies` can leave out some of the routes that the event takes. */
export function runsFor(
  registry: Registry,
  envelope: Envelope,
  body: string,
  applies: (route: Route) => boolean = () => true,
): NewRun[] {
  const runs: NewRun[] = [];
  const { account, objectId, customerId } = envelope;
  const priority = priorityOf(envelope);
  for (const [name, handler] of registry.routed) {
    if (handler.trigger !== "event" || !matches(handler.patterns, envelope) || !registry.takes(name, account)) continue;
    const route = { handler: name, topic: eventTopic(scopeOf(account), envelope.type) };
    if (isBeforeStart(envelope, handler) || !applies(route)) continue;
    const lane = laneFor(name, handler, envelope, body, registry.log);
    runs.push({ type: "event", ...route, lane, priority, account, objectId, customerId });
  }
  for (const { target, task } of refreshesFor(registry, envelope)) {
    const isBack = kindsGoing("back").some((kind) => kind === target.kind);
    const followers = task.followers.filter(
      (follower) =>
        applies(routeOfFollower(follower, target)) ||
        (isBack && follower.whole && applies(routeOfFollower(follower, { ...target, kind: WHOLE_ONLY }))),
    );
    if (followers.length === 0 && !applies(refreshRoute(target.kind))) continue;
    const run = { ...registry.refreshRun(target, { ...task, followers }), priority, customerId };
    runs.push(target.kind === "checkout.session" ? run : { ...run, blockedBy: "budget", delayMs: GATHER_MS });
  }
  return runs;
}

export function refreshesFor(registry: Registry, envelope: Envelope): { target: Target; task: RefreshTask }[] {
  if (registry.mirrored.size === 0) return [];
  const wanted = (kind: Kind): boolean =>
    registry.mirrored.has(kind) || (registry.followed.has(kind) && mayBeOwnPayment(kind, envelope));
  return changedBy(envelope, wanted).map(({ kind, id }) => {
    const account = kind === "account" ? platformOf(envelope.account, registry.declared.apiKey) : envelope.account;
    // An invoice that was paid last year must not be handled because its description has changed.
    const isNews = isPaymentKind(kind) && reportsPayment(kind, envelope);
    const followers = registry
      .followers(kind, account)
      .map((one) =>
        (one.type === "payment" && !isNews) || isBeforeStart(envelope, registry.handlers.get(one.handler))
          ? unlessHistory(one)
          : one,
      );
    const shows = isNews && followers.some(({ type }) => type === "payment") ? paymentShownBy(envelope) : undefined;
    const gone = isDeletable(kind) && snapshotTypeOf(envelope.type) === `${kind}.deleted`;
    return {
      target: { kind, account, id: id ?? envelope.objectId ?? envelope.id },
      task: { followers, shows, gone, search: id === null },
    };
  });
}

/** The handlers that miss this event only because they have not said whose events they take. */
export function undecidedFor(registry: Registry, envelope: Envelope): string[] {
  if (envelope.account === null) return [];
  const wants = (handler: Handler): boolean =>
    handler.trigger === "event"
      ? matches(handler.patterns, envelope)
      : changedBy(
          envelope,
          (kind) => kindsOf(handler).includes(kind) || (kind === "subscription" && handler.trigger === "subscriber"),
        ).some(({ id }) => id);
  return [...registry.handlers].flatMap(([name, handler]) =>
    !handler.accounts && !registry.takes(name, envelope.account) && wants(handler) ? name : [],
  );
}

/** Every topic under which some handler could take this event. */
export function topicsOf(envelope: Envelope): string[] {
  const scope = scopeOf(envelope.account);
  const ofObjects = changedBy(envelope, () => true).flatMap(({ kind }) => [
    objectTopic(scope, "change", kind),
    objectTopic(scope, "payment", kind),
  ]);
  return [eventTopic(scope, envelope.type), ...ofObjects];
}

function mayBeOwnPayment(kind: Kind, envelope: Envelope): boolean {
  const intent = referenceAt(at(envelope.event, "data", "object"), "payment_intent");
  return isPaymentKind(kind) && reportsPayment(kind, envelope) && intent === null;
}

function isBeforeStart({ created }: Envelope, handler: Handler | undefined): boolean {
  return (
    handler?.since !== undefined && Math.floor(created.getTime() / 1000) < Math.floor(handler.since.getTime() / 1000)
  );
}
