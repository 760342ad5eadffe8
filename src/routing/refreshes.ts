import type { RunState } from "../queue/run.js";
import type { Kind } from "../stripe/kinds.js";
import { objectTopic, scopeOf, type Route } from "./routes.js";

export interface Target {
  kind: Kind;
  id: string;
  account: string | null;
}

/** A handler to tell of the object. It is stored with a refresh, so code that lacks the handler still queues its run. */
export interface Follow {
  handler: string;
  trigger: "change" | "payment";
  /** Only if it was paid, or changed, after the handler was first seen. */
  limited?: boolean;
  /** When it was paid, in Unix seconds, where that is known better than the object tells. */
  paidAt?: number;
  /** A person has asked for it. It runs even if nothing has changed, or a possible old name of the handler took it. */
  replayed?: boolean;
}

/** What a refresh is stored with. */
export interface RefreshTask {
  kind: Kind;
  follows: Follow[];
  /** There is other evidence of deletion, so a 404 can be believed. */
  gone?: boolean;
  /** The run's object is the event's own. It looks for the objects of `kind` that the event has changed. */
  search?: boolean;
  /** What the code that queued it expands. */
  expand?: string[];
}

export function routeOfFollow(
  { handler, trigger }: Follow,
  { kind, account }: Pick<Target, "kind" | "account">,
): Route {
  return { handler, topic: objectTopic(scopeOf(account), trigger, kind) };
}

export function limited(follow: Follow): Follow {
  return { ...follow, limited: true };
}

/** The name of the built-in handler that writes the copy. */
export const REFRESH = "stripe-inbox:refresh";

/** A refresh that succeeded is the inbox's own business. */
export function isWorthShowing({ handler, state }: { handler: string; state: RunState }): boolean {
  return handler !== REFRESH || state !== "done";
}
