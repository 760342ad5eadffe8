import type { Format } from "../events/envelope.js";
import type { JsonObject } from "../util/json.js";
import type { Reader, ReadOptions } from "./reader.js";

const MAX_TYPES = 20;

/** Stripe lists events for this long. */
export const RETENTION_SECONDS = 30 * 24 * 3600;

/** In Unix seconds, both ends included. */
export interface Span {
  from: number;
  through: number;
}

/** The events of a span, newest first. They may be of more types than were asked for. */
export function listEvents(
  reader: Reader,
  format: Format,
  patterns: string[],
  span: Span,
  options: ReadOptions,
): AsyncGenerator<JsonObject[]> {
  // Stripe's filter takes no more than 20 names. One unfiltered list costs fewer reads than several filtered ones.
  const types = patterns.length <= MAX_TYPES && !patterns.some((pattern) => pattern.includes("*")) ? patterns : [];
  const time = (seconds: number): string =>
    format === "thin" ? new Date(seconds * 1000).toISOString() : String(seconds);
  const filter = {
    "created[gte]": time(span.from),
    "created[lt]": time(span.through + 1),
    ...Object.fromEntries(types.map((type, index) => [`types[${index}]`, type])),
  };
  return reader.pages(format === "thin" ? "/v2/core/events" : "/v1/events", filter, options);
}

/** When a connected account last connected, in Unix seconds. Zero if that is longer ago than Stripe lists. */
export async function connectedAt(reader: Reader, options: ReadOptions): Promise<number> {
  for await (const [latest] of reader.pages(
    "/v1/events",
    { type: "account.application.authorized", limit: "1" },
    options,
  )) {
    return Number(latest?.created ?? 0);
  }
  return 0;
}
