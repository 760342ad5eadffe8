import type { Format } from "../events/envelope.js";
import { textAt, type JsonObject } from "../util/json.js";
import type { Reader } from "./reader.js";

/** A webhook endpoint, as it is set up at Stripe. */
export interface Destination {
  id: string;
  url: string;
  format: Format;
  enabled: boolean;
  types: string[];
  /** Null for a thin one, and for one that follows the account's default. */
  apiVersion: string | null;
}

export async function listDestinations(reader: Reader): Promise<Destination[]> {
  const read = { account: null, patienceMs: 10_000 };
  const destinations: Destination[] = [];
  const add = (found: JsonObject, format: Format, url: string | null): void => {
    const types = Array.isArray(found.enabled_events) ? found.enabled_events.map(String) : [];
    if (url)
      destinations.push({
        id: String(found.id),
        url,
        format,
        types,
        enabled: found.status === "enabled",
        apiVersion: textAt(found, "api_version"),
      });
  };
  for await (const page of reader.pages("/v1/webhook_endpoints", {}, read)) {
    for (const endpoint of page) add(endpoint, "snapshot", textAt(endpoint, "url"));
  }
  for await (const page of reader.pages(
    "/v2/core/event_destinations",
    { "include[0]": "webhook_endpoint.url" },
    read,
  )) {
    for (const destination of page)
      if (destination.event_payload === "thin")
        add(destination, "thin", textAt(destination, "webhook_endpoint", "url"));
  }
  return destinations;
}
