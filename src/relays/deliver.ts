import * as z from "zod";
import type { Handler } from "../routing/handler.js";
import { handlerOptions, type HandlerOptions } from "../routing/options.js";
import { optionsObject, validate } from "../util/validate.js";
import { applicationAt, Refused } from "./application.js";
import { MESSAGE_TYPES, messageHandlers, type MessageType } from "./messages.js";

const TIMEOUT_MS = 120_000;
const MAX_PAUSE_MS = 6 * 3600_000;

export interface DeliverOptions extends Omit<HandlerOptions, "formerly"> {
  /** The secret that the application verifies with. Default: `STRIPE_WEBHOOK_SECRET`. */
  secret?: string;
  /** The messages to send. Default: all three. */
  types?: readonly MessageType[];
  /**
   * A 2xx counts only if its body holds the message's id. For a host that can answer 200 by itself, as n8n does.
   * Requests then have the header `Stripe-Inbox-Receipt: required`.
   */
  receipt?: boolean;
  /** What the handlers' names start with. Each further application needs one of its own. Default: `"inbox"`. */
  name?: string;
  /** The application has this long to answer. Default: 2 minutes. */
  timeoutMs?: number;
  /** By type, the handlers that did this work before. */
  formerly?: Partial<Record<MessageType, readonly string[]>>;
}

const deliverOptions = optionsObject({
  ...handlerOptions,
  secret: z.string().optional(),
  types: z.array(z.enum(MESSAGE_TYPES)).min(1).optional(),
  receipt: z.boolean().optional(),
  name: z.string().min(1).default("inbox"),
  formerly: z.partialRecord(z.enum(MESSAGE_TYPES), handlerOptions.formerly).optional(),
});

/**
 * `onPayment`, `onMoneyBack` and `onSubscriber` as signed HTTP calls, for an application in any language. Each message
 * comes at least once, always under the same id. Answers count as for `forward`. After a `Retry-After` it waits that
 * long, but at least 1 s, doubling with each attempt, and at most 6 hours. These handlers win over those of the
 * variables.
 *
 * If a payment has gone back in full before its first attempt, the run asks, since the application may have had it
 * before a restore. `retry` sends the payment and then what went back.
 *
 * @example
 * createInbox({ handlers: deliver("http://localhost:3000/stripe/inbox") });
 */
export function deliver(url: string, options: DeliverOptions = {}): Record<string, Handler> {
  const checked = validate("deliver()", deliverOptions, options);
  const { secret, receipt, types = MESSAGE_TYPES, name, formerly, ...rest } = checked;
  const { post, check } = applicationAt("deliver()", url, { secret, receipt });
  const handlers = messageHandlers(
    (message, { signal, attempt, retryLater }) =>
      post(message.id, JSON.stringify(message), signal).catch((error: unknown) => {
        if (!(error instanceof Refused) || error.retryAfterMs === undefined) throw error;
        // The pauses grow, or a short one would use up all attempts within a minute.
        retryLater(Math.min(Math.max(error.retryAfterMs, 500 * 2 ** attempt), MAX_PAUSE_MS));
      }),
    { ...rest, timeoutMs: rest.timeoutMs ?? TIMEOUT_MS },
  );
  return Object.fromEntries(
    types.map((type) => [name + type.slice("inbox".length), { ...handlers[type], check, formerly: formerly?.[type] }]),
  );
}
