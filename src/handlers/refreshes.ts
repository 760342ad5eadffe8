import type { RunState } from "../store/runs.js";
import type { Kind } from "../stripe/kinds.js";
import { objectTopic, type Route } from "./routes.js";

export interface Target {
  kind: Kind;
  id: string;
  account: string | null;
}

/** A handler to tell of the object. It is stored with a refresh, so code that lacks the handler still queues its run. */
export interface Follow {
  handler: string;
  trigger: "change" | "payment";
  /** Only if the object was created at or after this Unix time. */
  since?: number;
  /** A person has asked for it, so it runs even if a handler that may be its old name has taken the object. */
  replayed?: boolean;
}

export function routeOfFollow({ handler, trigger }: Follow, kind: Kind): Route {
  return { handler, topic: objectTopic(trigger, kind) };
}

/** The name of the built-in handler that writes the copy. */
export const REFRESH = "stripe-inbox:refresh";

/** A refresh that succeeded is the inbox's own business. */
export function isWorthShowing({ handler, state }: { handler: string; state: RunState }): boolean {
  return handler !== REFRESH || state !== "done";
}
