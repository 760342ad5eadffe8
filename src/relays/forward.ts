import type { EventHandler } from "../routing/on.js";
import { postTo } from "./application.js";
import { relay, type RelayOptions } from "./relay.js";

export interface ForwardOptions extends RelayOptions {
  /** The secret that the receiver verifies with. Default: `STRIPE_WEBHOOK_SECRET`. */
  secret?: string;
}

/**
 * A handler that posts each event's body with a fresh `Stripe-Signature`, so that an existing endpoint in any language
 * works unchanged. It delivers at least once, with the event's id as `Idempotency-Key`.
 *
 * @example
 * createInbox({ handlers: { rails: forward("http://localhost:3000/stripe/webhooks", { types: "invoice.*" }) } });
 */
export function forward(url: string, { secret, ...options }: ForwardOptions = {}): EventHandler {
  const post = postTo("forward()", url, { secret });
  return relay("forward()", options, ({ event, body, signal }) => post(event.id, body, signal));
}
