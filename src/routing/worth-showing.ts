import { endedWell, type RunState } from "../queue/run.js";
import { REFRESH } from "./refreshes.js";
import { INVOICE_TRACKER, TRACKER } from "./subscribers.js";

/** A refresh that succeeded is the inbox's own business, and so is the tracking of subscriptions. */
export function isWorthShowing({ handler, state }: { handler: string; state: RunState }): boolean {
  if (handler === TRACKER || handler === INVOICE_TRACKER) return !endedWell(state);
  return handler !== REFRESH || state !== "done";
}
