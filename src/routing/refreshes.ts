import type { Kind } from "../stripe/kinds.js";
import { objectTopic, scopeOf, type Route } from "./routes.js";

export interface Target {
  kind: Kind;
  id: string;
  account: string | null;
}

/** A handler that runs after a refresh. It is stored with the refresh, so code that lacks it still queues its run. */
export interface Follower {
  handler: string;
  type: "change" | "payment";
  /** It takes whole payments or their movements, whichever of their objects this is. */
  whole?: boolean;
  /** Not if it was paid, or last changed, before the handler was first seen. */
  unlessHistory?: boolean;
  /** When it was paid, in Unix seconds, where that is known better than the object tells. */
  paidAt?: number;
  /** A person has asked for it. It runs even if nothing has changed. */
  replayed?: boolean;
  /** For the tracker of subscriptions: the `onSubscriber` handlers that this person has asked to run. */
  forces?: string[];
  /** That person was told that another handler has had it, and said that this is no other name of that one. */
  notRenamed?: boolean;
}

/** A payment as an event or a list has shown it, before it has been read. */
export interface ShownPayment {
  amount: number;
  currency: string | null;
  /** In Unix seconds. */
  paidAt: number;
  /** Of the payment that the object belongs to, if that is known to be another object. */
  paymentId?: string;
}

/** What a refresh is stored with. */
export interface RefreshTask {
  followers: Follower[];
  shows?: ShownPayment;
  /** There is other evidence of deletion, so a 404 can be believed. */
  gone?: boolean;
  /** The run's object is the event's own. It looks for the objects of the run's kind that the event has changed. */
  search?: boolean;
  /** What the code that queued it expands. */
  expand?: string[];
}

/**
 * Only `onMoneyBack` has the route of this kind. So it also carries what `onRefund` and `onDisputeLost` do not know,
 * such as a reversal: in a deploy, older code can have one of these under the same name.
 */
export const WHOLE_ONLY = "credit_note";

export function routeOfFollower(
  { handler, type }: Follower,
  { kind, account }: Pick<Target, "kind" | "account">,
): Route {
  return { handler, topic: objectTopic(scopeOf(account), type, kind) };
}

export function unlessHistory(follower: Follower): Follower {
  return { ...follower, unlessHistory: true };
}

/** The name of the built-in handler that writes the copy. */
export const REFRESH = "stripe-inbox:refresh";

export function refreshRoute(kind: Kind): Route {
  return { handler: REFRESH, topic: objectTopic("", "refresh", kind) };
}
