import type { EventHandler } from "../routing/on.js";
import { fitting, relay, type RelayOptions } from "./relay.js";

export interface Inngest {
  send(event: { id: string; name: string; data: object }): Promise<unknown>;
}

/**
 * A handler that sends each event to Inngest as `stripe/<type>`, at least once. Its id is the event's, so Inngest
 * drops a repeat within 24 hours.
 *
 * @example
 * createInbox({ handlers: { jobs: toInngest(inngest) } });
 */
export function toInngest(inngest: Inngest, options: RelayOptions = {}): EventHandler {
  return relay("toInngest()", options, ({ event }) =>
    inngest.send({ id: event.id, name: `stripe/${event.type}`, data: fitting(event) }),
  );
}
