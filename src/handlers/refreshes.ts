import type { NewRun } from "../store/events.js";
import type { RunState } from "../store/runs.js";
import type { Kind } from "../stripe/kinds.js";
import { digest } from "../util/text.js";

export interface Target {
  kind: Kind;
  id: string;
  account: string | null;
}

/** A handler to tell of the object. It is stored with a refresh, so code that lacks the handler still queues its run. */
export interface Follow {
  handler: string;
  trigger: "change" | "checkout";
  /** Only if the object was created at or after this Unix time. */
  since?: number;
}

/** The name of the built-in handler that writes the copy. */
export const REFRESH = "stripe-inbox:refresh";

/** A refresh that succeeded is the inbox's own business. */
export function isWorthShowing({ handler, state }: { handler: string; state: RunState }): boolean {
  return handler !== REFRESH || state !== "done";
}

/** `gone` says that there is other evidence of deletion, so a 404 can be believed. Equal refreshes merge until one starts. */
export function refreshRun({ kind, id, account }: Target, follows: Follow[], gone = false): NewRun {
  const task = { kind, follows, gone };
  const lane = `refresh ${account} ${kind} ${id}`;
  return { handler: REFRESH, lane, objectId: id, task, mergeKey: digest(lane, JSON.stringify(task)) };
}
