import type { EventHandler } from "../routing/on.js";
import { applicationAt } from "./application.js";
import { relay, type RelayOptions } from "./relay.js";

export interface ForwardOptions extends RelayOptions {
  /** The secret that the receiver verifies with. With several, each signs. Default: `STRIPE_WEBHOOK_SECRET`. */
  secret?: string;
}

/**
 * A handler that posts each event's body with a fresh `Stripe-Signature`, so that an existing endpoint in any language
 * works unchanged. It delivers at least once, with the event's id as `Idempotency-Key`. Anything but a 2xx is a
 * failure, also a redirect. The first 500 characters of the answer stay with the attempt, with secrets masked.
 * Credentials in the URL become HTTP Basic.
 *
 * @example
 * createInbox({ handlers: { rails: forward("http://localhost:3000/stripe/webhooks", { types: "invoice.*" }) } });
 */
export function forward(url: string, { secret, ...options }: ForwardOptions = {}): EventHandler {
  const { post, check } = applicationAt("forward()", url, { secret });
  const handler = relay("forward()", options, ({ event, body, signal }) => post(event.id, body, signal));
  return Object.assign(handler, { check });
}
