import type { Services } from "../app/services.js";
import type { NewEvent } from "../receive/store.sql.js";
import { pathOf } from "../stripe/paths.js";
import type { ReadOptions } from "../stripe/reader.js";
import { releaseOf, SDK_VERSION } from "../stripe/versions.js";
import { deliveredVersion } from "./known-events.sql.js";

/**
 * Stripe lists events in the account's default API version, and delivers them in the endpoint's. A handler is written
 * for the second, and Stripe's own retry will be a duplicate. So a listed event gets its object as a delivery has it.
 */
export async function inDeliveredVersion(
  { db, reader, monitor }: Services,
  events: NewEvent[],
  read: ReadOptions,
): Promise<NewEvent[]> {
  const isRead = ({ envelope, runs }: NewEvent): boolean =>
    envelope.apiVersion !== null && runs.some(({ type }) => type === "event");
  if (!events.some(isRead)) return events;
  const apiVersion = (await deliveredVersion(db)) ?? SDK_VERSION;

  const converted: NewEvent[] = [];
  for (const event of events) {
    const { envelope } = event;
    if (!isRead(event) || releaseOf(envelope.apiVersion ?? "") === releaseOf(apiVersion)) {
      converted.push(event);
      continue;
    }
    const path = pathOf(envelope);
    const object = path && (await reader.get(path, { ...read, apiVersion }));
    if (object && object.deleted !== true) {
      const data = { ...Object(envelope.event.data), object };
      converted.push({ ...event, body: JSON.stringify({ ...envelope.event, api_version: apiVersion, data }, null, 2) });
      continue;
    }
    const message =
      `The recovered event ${envelope.id} is in API version ${envelope.apiVersion}, where deliveries are in ` +
      `${apiVersion}, and its object cannot be fetched. Check what its handlers made of it.`;
    monitor.alerts.raise({ kind: "api_version", eventId: envelope.id, message }, "recovery");
    converted.push(event);
  }
  return converted;
}
