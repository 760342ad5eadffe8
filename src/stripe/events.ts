import type { Format } from "../events/envelope.js";
import type { JsonObject } from "../util/json.js";
import { list, listWhole } from "./lists.js";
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
  const [gte, lt] = [span.from, span.through + 1];
  if (format === "snapshot") return list(reader, "event", { created: { gte, lt }, types }, options);
  const iso = (seconds: number): string => new Date(seconds * 1000).toISOString();
  return list(reader, "thin_event", { created: { gte: iso(gte), lt: iso(lt) }, types }, options);
}

/** Each time that an account has connected or left, newest first, as far back as Stripe lists. */
export async function listConnections(
  reader: Reader,
  options: ReadOptions,
): Promise<{ connects: boolean; created: number }[]> {
  const types = ["account.application.authorized", "account.application.deauthorized"];
  const events = await listWhole(reader, "event", { types }, options);
  return events.map(({ type, created }) => ({ connects: type === types[0], created: Number(created) }));
}
