import type { EventHandler } from "../routing/on.js";
import { relay, type RelayOptions } from "./relay.js";

export interface Queue {
  add(name: string, data: object, options: { jobId: string }): Promise<unknown>;
}

/**
 * A handler that adds each event to a BullMQ queue, at least once. The job's name is the event's type and its id is
 * the event's, so BullMQ drops a repeat for as long as it keeps the job.
 *
 * @example
 * createInbox({ handlers: { jobs: toBullMQ(new Queue("stripe", { connection })) } });
 */
export function toBullMQ(queue: Queue, options: RelayOptions = {}): EventHandler {
  return relay("toBullMQ()", options, ({ event }) => queue.add(event.type, event, { jobId: event.id }));
}
