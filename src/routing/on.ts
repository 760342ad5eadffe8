import * as z from "zod";
import {
  formatOf,
  isPattern,
  type AnyEvent,
  type EventOf,
  type EventPattern,
  type ObjectOfEvent,
} from "../events/patterns.js";
import { aFunction, optionsObject, validate } from "../util/validate.js";
import type { RunContext } from "./context.js";
import { handlerOptions, type HandlerOptions } from "./options.js";

export interface EventHandlerOptions<Event> extends HandlerOptions {
  /**
   * Runs that share a lane go one at a time. Default: the first that is known of the event's customer, its payment's
   * customer, its payment and its object. `false`, or returning null, means no lane.
   */
  lane?: false | ((event: Event) => string | null | undefined);
}

export interface EventContext<Event = AnyEvent> extends RunContext {
  /** Its `*_decimal` fields are strings, whatever the SDK's types say. */
  event: Event;
  /** The event's text, as Stripe sent it. */
  body: string;
  /**
   * The event's object as Stripe has it now, or null if it has been deleted. It needs the API key. It is in the SDK's
   * API version. For a kind that cannot be fetched, such as a discount, the run ends `dead`.
   */
  current: () => Promise<ObjectOfEvent<Event> | null>;
}

export interface EventHandler extends EventHandlerOptions<AnyEvent> {
  trigger: "event";
  patterns: string[];
  /** A relay takes all types and accounts unless it is told otherwise. That does not mean that it needs them. */
  byDefault?: { types: boolean; accounts: boolean };
  handle: (context: EventContext) => unknown;
}

export const eventHandlerOptions = {
  ...handlerOptions,
  lane: z
    .union(
      [z.literal(false), aFunction<(event: AnyEvent) => string | null | undefined>()],
      "expected a function or false",
    )
    .optional(),
};

export const patternList = z
  .array(
    z.custom<string>(isPattern, 'expected an event type such as "invoice.paid", a pattern such as "invoice.*", or "*"'),
  )
  .min(1);

const onArguments = z.object({
  types: patternList.refine(
    (types) => new Set(types.map(formatOf)).size <= 1,
    "a handler takes snapshot events or thin ones, not both",
  ),
  handler: aFunction<EventHandler["handle"]>(),
  options: optionsObject(eventHandlerOptions),
});

/**
 * A handler for events of a type, of a list of types, of a pattern (`"invoice.*"`) or of every snapshot type (`"*"`). A
 * pattern also takes types that are newer than your SDK.
 *
 * @example
 * on("invoice.payment_failed", async ({ event, step }) => {
 *   await step("remind", () => sendReminder(event.data.object.customer_email));
 * });
 */
export function on<const Pattern extends EventPattern>(
  types: Pattern | readonly Pattern[],
  handler: (context: EventContext<EventOf<Pattern>>) => unknown,
  options: EventHandlerOptions<EventOf<Pattern>> = {},
): EventHandler {
  const checked = validate("on()", onArguments, { types: [types].flat(), handler, options });
  return { trigger: "event", patterns: checked.types, handle: checked.handler, ...checked.options };
}
