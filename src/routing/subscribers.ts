import { inBothFormats } from "../stripe/kinds.js";
import type { Handler } from "./handler.js";
import type { HandlerOptions } from "./options.js";

/** What one user has is kept like the copy of an object of this kind, whose id is the user's. */
export const SUBSCRIBER = "subscriber";

/** The built-in handler that finds each subscription's user, and whether it gives access. */
export const TRACKER = "stripe-inbox:subscriptions";
/** The one that has it look again, since a first payment can fail or be made up for with no change of status. */
export const INVOICE_TRACKER = "stripe-inbox:invoices";

export const INVOICE_EVENTS = inBothFormats(["invoice.paid", "invoice.voided", "invoice.marked_uncollectible"]);

/** The built-in handlers that these ones and `mirror` need. They are routed like any other, and have their own code. */
export function trackersFor(handlers: Handler[], isMirrored: boolean): [string, Handler][] {
  const wanted = new Set<HandlerOptions["accounts"]>([
    ...(isMirrored ? ["own" as const] : []),
    ...handlers.flatMap(({ trigger, accounts = "own" }) => (trigger === "subscriber" ? accounts : [])),
  ]);
  if (wanted.size === 0) return [];
  const common = { accounts: wanted.size > 1 ? "all" : [...wanted][0], handle: () => {} } as const;
  return [
    [TRACKER, { ...common, trigger: "change", kind: "subscription" }],
    [INVOICE_TRACKER, { ...common, trigger: "event", patterns: INVOICE_EVENTS }],
  ];
}
