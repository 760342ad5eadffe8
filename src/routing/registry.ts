import { formatOf } from "../events/patterns.js";
import type { Logger } from "../monitor/logger.js";
import type { NewRun } from "../queue/run.js";
import { eventsNeededFor } from "../stripe/changes.js";
import { inBothFormats, isKind, KINDS, type Kind } from "../stripe/kinds.js";
import {
  eventsAboutPayment,
  isPaymentKind,
  kindsGoing,
  mayBeEarly,
  PAYMENT_RULES,
  type PaymentKind,
} from "../stripe/payment-rules.js";
import { isOrganisationKey } from "../stripe/reader.js";
import { digest } from "../util/text.js";
import { ANY_CODE, choreTopic, NOTICE, PAGER, SCHEDULED } from "./chores.js";
import { followerOf, followsCopy, isWhole, kindsOf, type Handler } from "./handler.js";
import { REFRESH, refreshRoute, type Follower, type RefreshTask, type Target } from "./refreshes.js";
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

/** The handlers of this code: their routes, the events that they need, and which of them follow what. */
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
  readonly routed: ReadonlyMap<string, Handler>;
  readonly #scopes = new Map<string, Scope[]>();

  constructor(
    readonly declared: Declared,
    readonly log: Logger,
  ) {
    const { handlers, mirror, mode, apiKey, retentionDays } = declared;
    const keptSince = new Date(Math.max(0, Date.now() - (retentionDays - DAYS_FOR_FIRST_ROUND) * 86_400_000));
    this.handlers = new Map(Object.entries(handlers));
    const trackers = trackersFor(Object.values(handlers), mirror.includes(SUBSCRIBER));
    this.routed = new Map([...this.handlers, ...trackers]);
    this.mirrored = new Set([...mirror.filter(isKind), ...[...this.routed.values()].flatMap(mirroredFor)]);
    this.followed = new Set([...this.mirrored, ...Object.values(handlers).flatMap(kindsOf)]);
    for (const [name, handler] of this.routed) {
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
    return [...this.routed].flatMap(([name, handler]) =>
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

  /** Whether the handler hears of this account. */
  takes(handler: string, account: string | null): boolean {
    return this.#scopes.get(handler)?.includes(scopeOf(account)) === true;
  }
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

/** The account under which a connected account is read and copied. */
export function platformOf(account: string | null, apiKey: string | undefined): string | null {
  return isOrganisationKey(apiKey) ? (account?.split("/")[0] ?? null) : null;
}
