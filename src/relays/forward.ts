import { signedHeaders } from "../events/sign.js";
import type { EventHandler } from "../routing/on.js";
import { InboxError } from "../util/errors.js";
import { splitSecrets } from "../util/secrets.js";
import { relay, type RelayOptions } from "./relay.js";

export interface ForwardOptions extends RelayOptions {
  /** The secret that the receiver verifies with. Default: the first in `STRIPE_WEBHOOK_SECRET`. */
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
  const target = URL.canParse(url) ? new URL(url) : null;
  if (!target || !/^https?:$/.test(target.protocol)) {
    throw new InboxError("invalid_option", "forward(): expected a URL that starts with http:// or https://.");
  }
  // fetch refuses a URL with credentials.
  const credentials = decodeURIComponent(`${target.username}:${target.password}`);
  const authorization = credentials !== ":" && {
    authorization: `Basic ${Buffer.from(credentials).toString("base64")}`,
  };
  target.username = target.password = "";

  return relay("forward()", options, async ({ event, body, signal }) => {
    const [signingSecret] = splitSecrets(secret ?? process.env.STRIPE_WEBHOOK_SECRET);
    if (!signingSecret)
      throw new InboxError(
        "missing_setting",
        "forward() needs a secret to sign with: its secret option, or STRIPE_WEBHOOK_SECRET.",
      );

    const headers = {
      ...signedHeaders(body, signingSecret),
      ...authorization,
      "idempotency-key": encodeURIComponent(event.id),
    };
    const response = await fetch(target, { method: "POST", body, headers, signal, redirect: "manual" });
    await response.body?.cancel();
    // Only the origin is named, since a path or a query may hold a token.
    if (!response.ok)
      throw new Error(
        `${target.origin} answered ` +
          `${response.status}${response.status < 400 ? ", and redirects are not followed" : ""}.`,
      );
  });
}
