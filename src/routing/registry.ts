import { referenceAt, type Envelope } from "../events/envelope.js";
import { formatOf, matches } from "../events/patterns.js";
import type { Logger } from "../monitor/logger.js";
import type { NewRun } from "../queue/run.js";
import { changedBy, eventsNeededFor } from "../stripe/changes.js";
import { inBothFormats, isKind, KINDS, snapshotTypeOf, type Kind } from "../stripe/kinds.js";
import { isDeletable } from "../stripe/paths.js";
import {
  eventsAboutPayment,
  isPaymentKind,
  kindsGoing,
  mayBeEarly,
  PAYMENT_RULES,
  paymentShownBy,
  reportsPayment,
  type PaymentKind,
} from "../stripe/payment-rules.js";
import { isOrganisationKey } from "../stripe/reader.js";
import { at } from "../util/json.js";
import { digest } from "../util/text.js";
import { ANY_CODE, choreTopic, NOTICE, PAGER, SCHEDULED } from "./chores.js";
import { followerOf, followsCopy, isWhole, kindsOf, type Handler } from "./handler.js";
import { laneFor } from "./lane.js";
import {
  REFRESH,
  routeOfFollower,
  unlessHistory,
  WHOLE_ONLY,
  type Follower,
  type RefreshTask,
  type Target,
} from "./refreshes.js";
import {
  eventTopic,
  handlerSetOf,
  keyOfRoute,
  objectTopic,
  scopeOf,
  scopesFor,
  type HandlerSet,
  type Route,
  type Scope,
} from "./routes.js";
import type { DeclaredRoute } from "./routes.sql.js";
import { INVOICE_EVENTS, SUBSCRIBER, TRACKER, trackersFor } from "./subscribers.js";
import { priorityOf } from "./urgency.js";

/** The events of one change come in a burst. A refresh waits this long, so that they share a read. Not an order. */
const GATHER_MS = 300;

/** A renamed handler's first daily round must find the events that it compares with, also under a daily cron. */
const DAYS_FOR_FIRST_ROUND = 3;

export interface Declared {
  handlers: Record<string, Handler>;
  mirror: readonly (Kind | "subscriber")[];
  findUser?: unknown;
  givesAccess?: unknown;
  expand: Partial<Record<Kind, string[]>>;
  mode: string;
  retentionDays: number;
  apiKey?: string;
}

/** The handlers of this code, and the runs that an event gets from them. */
export class Registry {
  readonly handlers: ReadonlyMap<string, Handler>;
  /** The kinds whose copy every event keeps current. */
  readonly mirrored: ReadonlySet<Kind>;
  /** Those, and the kinds that are refreshed only when an event reports their payment. */
  readonly followed: ReadonlySet<Kind>;
  /** The events that each handler needs, the refresh included. Whatever follows the copy is served by either format. */
  readonly patterns = new Map<string, string[]>();
  readonly routes: DeclaredRoute[] = [];
  readonly set: HandlerSet;
  /** The runs that this code executes: its handlers', also under their former names, and the inbox's own. */
  readonly executes: string[];
  /** With the built-in ones that track subscriptions. */
  readonly #routed: ReadonlyMap<string, Handler>;
  readonly #scopes = new Map<string, Scope[]>();

  constructor(
    readonly declared: Declared,
    private readonly log: Logger,
  ) {
    const { handlers, mirror, mode, apiKey, retentionDays } = declared;
    const keptSince = new Date(Math.max(0, Date.now() - (retentionDays - DAYS_FOR_FIRST_ROUND) * 86_400_000));
    this.handlers = new Map(Object.entries(handlers));
    const trackers = trackersFor(Object.values(handlers), mirror.includes(SUBSCRIBER));
    this.#routed = new Map([...this.handlers, ...trackers]);
    this.mirrored = new Set([...mirror.filter(isKind), ...[...this.#routed.values()].flatMap(mirroredFor)]);
    this.followed = new Set([...this.mirrored, ...Object.values(handlers).flatMap(kindsOf)]);
    for (const [name, handler] of this.#routed) {
      // A connected account's own object belongs to its platform.
      const ofAccounts = handler.trigger === "change" && handler.kind === "account";
      const scopes = scopesFor(ofAccounts ? "all" : handler.accounts, isOrganisationKey(apiKey));
      this.#scopes.set(name, scopes);
      this.patterns.set(name, patternsOf(handler));
      const { formerly, since } = handler;
      for (const { topic, alike } of scopes.flatMap((scope) => topicsOfHandler(handler, scope)))
        this.routes.push({ handler: name, topic, since, ...(formerly && { formerly, alike, keptSince }) });
    }
    if (this.mirrored.size > 0) this.patterns.set(REFRESH, [...this.mirrored].flatMap(eventsNeededFor));
    this.routes.push(...[...this.followed].map(refreshRoute));
    const starts = [...this.handlers].flatMap(([name, { formerly, since }]) =>
      formerly || since ? JSON.stringify([name, formerly, since]) : [],
    );
    // A version that finds users or judges access in another way walks the subscriptions at once.
    if (trackers.length > 0) starts.push(digest(String(declared.findUser), String(declared.givesAccess)));
    this.set = handlerSetOf(mode === "live", this.routes.map(keyOfRoute), starts.sort());
    this.executes = [
      ...this.routes,
      ...[...this.handlers].flatMap(([name, handler]) => formerRoutes(name, handler)),
      ...Object.keys(KINDS).filter(isKind).map(refreshRoute),
      ...SCHEDULED.map((handler) => ({ handler, topic: choreTopic(this.set.id) })),
      ...[PAGER, NOTICE].map((handler) => ({ handler, topic: ANY_CODE })),
    ].map(keyOfRoute);
  }

  /** `applies` can leave out some of the routes that the event takes. */
  runsFor(envelope: Envelope, body: string, applies: (route: Route) => boolean = () => true): NewRun[] {
    const runs: NewRun[] = [];
    const { account, objectId, customerId } = envelope;
    const priority = priorityOf(envelope);
    for (const [name, handler] of this.#routed) {
      if (handler.trigger !== "event" || !matches(handler.patterns, envelope) || !this.takes(name, account)) continue;
      const route = { handler: name, topic: eventTopic(scopeOf(account), envelope.type) };
      if (isBeforeStart(envelope, handler) || !applies(route)) continue;
      const lane = laneFor(name, handler, envelope, body, this.log);
      runs.push({ type: "event", ...route, lane, priority, account, objectId, customerId });
    }
    for (const { target, task } of this.refreshesFor(envelope)) {
      const isBack = kindsGoing("back").some((kind) => kind === target.kind);
      const followers = task.followers.filter(
        (follower) =>
          applies(routeOfFollower(follower, target)) ||
          (isBack && follower.whole && applies(routeOfFollower(follower, { ...target, kind: WHOLE_ONLY }))),
      );
      if (followers.length === 0 && !applies(refreshRoute(target.kind))) continue;
      const run = { ...this.refreshRun(target, { ...task, followers }), priority, customerId };
      runs.push(target.kind === "checkout.session" ? run : { ...run, blockedBy: "budget", delayMs: GATHER_MS });
    }
    return runs;
  }

  refreshesFor(envelope: Envelope): { target: Target; task: RefreshTask }[] {
    if (this.mirrored.size === 0) return [];
    const wanted = (kind: Kind): boolean =>
      this.mirrored.has(kind) || (this.followed.has(kind) && mayBeOwnPayment(kind, envelope));
    return changedBy(envelope, wanted).map(({ kind, id }) => {
      const account = kind === "account" ? platformOf(envelope.account, this.declared.apiKey) : envelope.account;
      // An invoice that was paid last year must not be handled because its description has changed.
      const isNews = isPaymentKind(kind) && reportsPayment(kind, envelope);
      const followers = this.followers(kind, account).map((one) =>
        (one.type === "payment" && !isNews) || isBeforeStart(envelope, this.handlers.get(one.handler))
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

  /** Equal refreshes merge until one starts. */
  refreshRun({ kind, id, account }: Target, asked: RefreshTask): NewRun {
    const { followers, shows, gone = false, search = false, expand = this.declared.expand[kind] } = asked;
    const task = { followers, gone, search, expand };
    const lane = `refresh ${account} ${kind} ${id}`;
    const mergeKey = digest(lane, JSON.stringify(task), shows !== undefined);
    return {
      type: "refresh",
      ...refreshRoute(kind),
      lane,
      kind,
      objectId: id,
      account,
      task: { ...task, shows },
      mergeKey,
    };
  }

  /** The handlers that follow this kind in this account. */
  followers(kind: Kind, account: string | null): Follower[] {
    return [...this.#routed].flatMap(([name, handler]) =>
      followsCopy(handler) && kindsOf(handler).includes(kind) && this.takes(name, account)
        ? followerOf(name, handler)
        : [],
    );
  }

  /** Those that make these handlers run. A payment handler never runs twice, and any other runs, changed or not. */
  followersToRun(kind: Kind, account: string | null, names: string[]): Follower[] {
    const forces = this.subscriberFollowers(account).flatMap(({ handler }) => (names.includes(handler) ? handler : []));
    return this.followers(kind, account).flatMap((follower) => {
      if (follower.handler === TRACKER) return forces.length > 0 ? { ...follower, replayed: true, forces } : [];
      return names.includes(follower.handler) ? { ...follower, replayed: follower.type === "change" } : [];
    });
  }

  subscriberFollowers(account: string | null): Route[] {
    const topic = objectTopic(scopeOf(account), "change", SUBSCRIBER);
    return [...this.handlers].flatMap(([handler, { trigger }]) =>
      trigger === "subscriber" && this.takes(handler, account) ? { handler, topic } : [],
    );
  }

  paymentFollowers(kind: Kind, account: string | null): Follower[] {
    return this.followers(kind, account).filter(({ type }) => type === "payment");
  }

  /** Whether the refunds, disputes or credit notes of this account are compared with the stored movements. */
  compares(kind: Kind, account: string | null): boolean {
    return [...this.handlers].some(
      ([name, handler]) =>
        handler.trigger === "payment" && mirroredFor(handler).includes(kind) && this.takes(name, account),
    );
  }

  /** The handlers that miss this event only because they have not said whose events they take. */
  undecidedFor(envelope: Envelope): string[] {
    if (envelope.account === null) return [];
    const wants = (handler: Handler): boolean =>
      handler.trigger === "event"
        ? matches(handler.patterns, envelope)
        : changedBy(
            envelope,
            (kind) => kindsOf(handler).includes(kind) || (kind === "subscription" && handler.trigger === "subscriber"),
          ).some(({ id }) => id);
    return [...this.handlers].flatMap(([name, handler]) =>
      !handler.accounts && !this.takes(name, envelope.account) && wants(handler) ? name : [],
    );
  }

  /** Whether the handler hears of this account. */
  takes(handler: string, account: string | null): boolean {
    return this.#scopes.get(handler)?.includes(scopeOf(account)) === true;
  }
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

/** Every renewal has a PaymentIntent and a charge, whose copies `onPayment` does not need. */
const SELDOM_OWN: Kind[] = ["payment_intent", "charge"];

/** `onPayment` must know whether the money has gone back, and whether it has come again. */
function mirroredFor(handler: Handler): Kind[] {
  if (!isWhole(handler)) return kindsOf(handler);
  return [...new Set([...kindsOf(handler), ...kindsGoing("back")])].filter((kind) => !SELDOM_OWN.includes(kind));
}

function patternsOf(handler: Handler): string[] {
  if (handler.trigger === "event") return handler.patterns;
  if (handler.trigger === "subscriber") return [...eventsNeededFor("subscription"), ...INVOICE_EVENTS];
  const mirrored = mirroredFor(handler);
  const others = kindsOf(handler).filter((kind) => !mirrored.includes(kind));
  // A thin event would cost a read to learn that its charge has a PaymentIntent. The daily round finds those with none.
  const news = others.filter(isPaymentKind).flatMap((kind) => {
    const { events } = PAYMENT_RULES[kind];
    return kind === "charge" ? events : inBothFormats(events);
  });
  return [...new Set([...mirrored.flatMap(eventsNeededFor), ...news])];
}

function mayBeOwnPayment(kind: Kind, envelope: Envelope): boolean {
  const intent = referenceAt(at(envelope.event, "data", "object"), "payment_intent");
  return isPaymentKind(kind) && reportsPayment(kind, envelope) && intent === null;
}

function topicsOfHandler(handler: Handler, scope: Scope): Pick<DeclaredRoute, "topic" | "alike">[] {
  if (handler.trigger === "event")
    return [...new Set(handler.patterns)].map((pattern) => ({ topic: eventTopic(scope, pattern), alike: [] }));
  if (handler.trigger === "subscriber") return [{ topic: objectTopic(scope, "change", SUBSCRIBER), alike: [] }];
  return kindsOf(handler).map((kind) => ({
    topic: objectTopic(scope, handler.trigger, kind),
    alike: handler.trigger === "payment" && isPaymentKind(kind) ? topicsAlike(kind, scope) : [],
  }));
}

/** The events by which an `on` handler has had the same work, and whose runs tell for certain which. */
function topicsAlike(kind: PaymentKind, scope: Scope): string[] {
  const kinds =
    PAYMENT_RULES[kind].direction === "in" && kind !== "charge" ? [kind, "payment_intent" as const] : [kind];
  const types = kinds.flatMap(eventsAboutPayment).filter((type) => formatOf(type) === "snapshot" || !mayBeEarly(type));
  return types.map((type) => eventTopic(scope, type));
}

/** All topics of a former name. Under its own name, a handler can only have been of the other sort. */
function formerRoutes(name: string, { formerly = [], trigger }: Handler): Route[] {
  const otherSort = trigger === "event" ? ["change ", "payment "] : ["snapshot ", "thin ", "change subscription;"];
  const ownTopics = scopesFor("all", false).flatMap((scope) => otherSort.map((start) => scope + start));
  return formerly.flatMap((handler) => (handler === name ? ownTopics : [""]).map((topic) => ({ handler, topic })));
}

function isBeforeStart({ created }: Envelope, handler: Handler | undefined): boolean {
  return (
    handler?.since !== undefined && Math.floor(created.getTime() / 1000) < Math.floor(handler.since.getTime() / 1000)
  );
}

function refreshRoute(kind: Kind): Route {
  return { handler: REFRESH, topic: objectTopic("", "refresh", kind) };
}

/** The account under which a connected account is read and copied. */
export function platformOf(account: string | null, apiKey: string | undefined): string | null {
  return isOrganisationKey(apiKey) ? (account?.split("/")[0] ?? null) : null;
}
