import type { Format } from "../events/envelope.js";
import { textAt, type JsonObject } from "../util/json.js";
import type { Reader } from "./reader.js";
import { isRefused } from "./refusals.js";
import { SDK_VERSION } from "./versions.js";

const PATHS = { snapshot: "/v1/webhook_endpoints", thin: "/v2/core/event_destinations" };
const DESCRIPTION = "stripe-inbox";

/** Which events an endpoint can get. Neither can be changed later. */
export interface Channel {
  format: Format;
  /** It gets the events of connected accounts, and not the account's own. */
  connect: boolean;
}

/** A webhook endpoint or an EventBridge destination, as it is set up at Stripe. */
export interface Destination {
  id: string;
  /** For EventBridge, the event source. */
  url: string;
  format: Format;
  /** Whose events it gets. One that was made through v2 can get both. */
  own: boolean;
  connect: boolean;
  enabled: boolean;
  types: string[];
  /** Null for a thin one, and for one that follows the account's default. */
  apiVersion: string | null;
  createdMs: number;
}

/** Thin endpoints and EventBridge are in a second list. If only that fails, its error is `incomplete`. */
export async function listDestinations(reader: Reader): Promise<{ destinations: Destination[]; incomplete?: unknown }> {
  const read = { account: null, patienceMs: 10_000 };
  const found = new Map<unknown, JsonObject>();
  const add = async (path: string, params: object): Promise<void> => {
    for await (const page of reader.pages(path, params, read))
      for (const one of page) found.set(one.id, { ...found.get(one.id), ...one });
  };
  await add(PATHS.snapshot, {});
  const incomplete = await add(PATHS.thin, { include: ["webhook_endpoint.url"] }).catch((error: unknown) => error);
  return { destinations: [...found.values()].map(destinationOf).filter(({ url }) => url), incomplete };
}

function destinationOf(found: JsonObject): Destination {
  const sources = Array.isArray(found.events_from)
    ? found.events_from.map(String)
    : [found.application ? "@accounts" : "@self"];
  return {
    id: String(found.id),
    url:
      textAt(found, "url") ??
      textAt(found, "webhook_endpoint", "url") ??
      textAt(found, "amazon_eventbridge", "aws_event_source_arn") ??
      "",
    format: found.event_payload === "thin" ? "thin" : "snapshot",
    own: sources.some((source) => !source.endsWith("accounts")),
    connect: sources.some((source) => source.endsWith("accounts")),
    enabled: found.status === "enabled",
    types: Array.isArray(found.enabled_events) ? found.enabled_events.map(String) : [],
    apiVersion: textAt(found, "api_version") ?? textAt(found, "snapshot_api_version"),
    createdMs: typeof found.created === "number" ? 1000 * found.created : Date.parse(String(found.created)),
  };
}

export function serves(destination: Destination, { format, connect }: Channel): boolean {
  return destination.format === format && (connect ? destination.connect : destination.own);
}

/** Its id and address, without a query or credentials, which may be a secret. */
export function nameOf({ id, url }: Destination): string {
  return `${id} (${url.replace(/\/\/[^/]*@/, "//").replace(/\?.*/, "")})`;
}

/** Stripe gives the signing secret only now. */
export async function createDestination(
  reader: Reader,
  url: string,
  { format, connect }: Channel,
  types: string[],
): Promise<{ id: string; secret: string | null }> {
  const params =
    format === "snapshot"
      ? { url, connect, api_version: SDK_VERSION }
      : {
          name: DESCRIPTION,
          type: "webhook_endpoint",
          event_payload: "thin",
          events_from: [connect ? "@accounts" : "@self"],
          webhook_endpoint: { url },
          include: ["webhook_endpoint.signing_secret"],
        };
  const made = await reader.post(PATHS[format], { ...params, description: DESCRIPTION, enabled_events: types });
  return { id: String(made.id), secret: textAt(made, "secret") ?? textAt(made, "webhook_endpoint", "signing_secret") };
}

export async function setTypes(reader: Reader, { id, format }: Destination, types: string[]): Promise<void> {
  await reader.post(`${PATHS[format]}/${id}`, { enabled_events: types });
}

export async function setEnabled(reader: Reader, { id, format }: Destination, enabled: boolean): Promise<void> {
  if (format === "snapshot") await reader.post(`${PATHS.snapshot}/${id}`, { disabled: !enabled });
  else await reader.post(`${PATHS.thin}/${id}/${enabled ? "enable" : "disable"}`, {});
}

/**
 * As patterns, what any of the account's endpoints is subscribed to. Everything, if it has none or may not list them.
 */
export async function subscribedTypes(reader: Reader): Promise<string[]> {
  const everything = ["*", "v1.*", "v2.*"];
  try {
    const { destinations, incomplete } = await listDestinations(reader);
    const types = destinations.flatMap((destination) => destination.types);
    return types.length === 0 ? everything : [...types, ...(incomplete ? everything.slice(1) : [])];
  } catch (error) {
    if (isRefused(error)) return everything;
    throw error;
  }
}
