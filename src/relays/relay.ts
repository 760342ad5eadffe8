import * as z from "zod";
import type { AnyEvent, EventPattern } from "../events/patterns.js";
import {
  eventHandlerOptions,
  patternList,
  type EventContext,
  type EventHandler,
  type EventHandlerOptions,
} from "../routing/on.js";
import { at } from "../util/json.js";
import { storableJson } from "../util/text.js";
import { optionsObject, validate } from "../util/validate.js";

/**
 * A relay's `timeoutMs` is 30 s by default. For SQS and Inngest, an event over 250 KB goes with `truncated: true` and
 * only its object's `id` and `object`. The view `events` has the whole body.
 */
export interface RelayOptions extends EventHandlerOptions<AnyEvent> {
  /** The events to pass on, as `on` takes them. Default: all, snapshot and thin. */
  types?: EventPattern | readonly EventPattern[];
}

/** What SQS queues and Inngest plans take at the least, less room for their own wrapping. */
const MAX_MESSAGE_BYTES = 250_000;

const relayOptions = optionsObject({
  ...eventHandlerOptions,
  types: z.preprocess((types) => [types].flat(), patternList).default(["*", "v1.*", "v2.*"]),
});

/** A relay is an ordinary handler, with retries, lanes and history. It delivers at least once. */
export function relay(
  where: string,
  options: RelayOptions,
  send: (context: EventContext) => Promise<unknown>,
): EventHandler {
  const { types, timeoutMs = 30_000, accounts, ...rest } = validate(where, relayOptions, options);
  return {
    trigger: "event",
    patterns: types,
    handle: send,
    timeoutMs,
    accounts: accounts ?? "all",
    byDefault: { types: options.types === undefined, accounts: !accounts },
    ...rest,
  };
}

/** The event, or for one that no queue would take, all but its snapshot, marked `truncated`. */
export function fitting(event: AnyEvent): object {
  if (Buffer.byteLength(storableJson(event)) <= MAX_MESSAGE_BYTES) return event;
  const object = { id: at(event, "data", "object", "id"), object: at(event, "data", "object", "object") };
  return { ...event, data: { object }, truncated: true };
}
