import type { Services } from "../app/services.js";
import { readEnvelope, type Envelope, type Format } from "../events/envelope.js";
import { formatOf, matches } from "../events/patterns.js";
import type { NewEvent } from "../receive/store.sql.js";
import type { Route } from "../routing/routes.js";
import { runsFor } from "../routing/runs-for-event.js";
import { listEvents, type Span } from "../stripe/events.js";
import type { ReadOptions } from "../stripe/reader.js";
import { textAt, type JsonObject } from "../util/json.js";
import { findKnown } from "./known-events.sql.js";

/** A thin event is made a moment apart from its snapshot counterpart. */
const COUNTERPART_SECONDS = 60;

export interface Search {
  span: Span;
  read: ReadOptions;
  /** The formats in which Stripe has been delivering. */
  delivered: Format[];
  applies(route: Route, envelope: Envelope): boolean;
  subscribed(): Promise<string[]>;
  /** Past this many events, give up on the span. */
  limit: number;
}

/** A span holds too many events. From this second on, there are already more than the limit. */
export interface Crowded {
  crowdedFrom: number;
}

interface Listed {
  envelope: Envelope;
  body: string;
}

/** The events of a span that Stripe has, a handler needs and the inbox lacks, oldest first. */
export async function findMissing(
  services: Services,
  search: Search,
): Promise<{ events: NewEvent[]; listed: number } | Crowded> {
  const { span, delivered } = search;
  const wanted = wantedPatterns(services, delivered);
  const [snapshotPatterns, thinPatterns] = [
    ofFormat([...wanted.values()].flat(), "snapshot"),
    ofFormat([...wanted.values()].flat(), "thin"),
  ];
  // Only the thin event names its counterpart, so it is listed also to learn what has come in that form.
  const counterparts = delivered.includes("thin") ? snapshotPatterns.map((pattern) => `v1.${pattern}`) : [];

  const snapshots = await listSpan(services, search, "snapshot", snapshotPatterns, span);
  if ("crowdedFrom" in snapshots) return snapshots;
  const margin = snapshotPatterns.length > 0 ? COUNTERPART_SECONDS : 0;
  const wider = { from: span.from - margin, through: span.through + margin };
  const thins = await listSpan(services, search, "thin", [...new Set([...thinPatterns, ...counterparts])], wider);
  if ("crowdedFrom" in thins) return thins;

  const counterpartOf = new Map<string, string>();
  for (const { envelope } of thins) {
    const snapshotId = textAt(envelope.event, "snapshot_event");
    if (snapshotId) counterpartOf.set(envelope.id, snapshotId).set(snapshotId, envelope.id);
  }
  const listed = [...snapshots, ...inSpan(span, thins)];
  const known = await findKnown(services.db, [...listed.map(({ envelope }) => envelope.id), ...counterpartOf.keys()]);

  const passOnAll = [...services.registry.handlers].flatMap(([name, one]) =>
    one.trigger === "event" && one.byDefault?.types ? name : [],
  );
  const missing: NewEvent[] = [];
  for (const { envelope, body } of listed) {
    if (known.has(envelope.id)) continue;
    const counterpart = known.get(counterpartOf.get(envelope.id) ?? "");
    if (counterpart?.forgotten) continue;
    // With no destination for this format, an event that was delivered and run in the other one is not missing.
    if (counterpart?.source === "webhook" && counterpart.handlers.length > 0 && !delivered.includes(envelope.format))
      continue;

    const isServed = ({ handler }: Route): boolean =>
      services.registry.handlers.get(handler)?.trigger === "event"
        ? counterpart?.handlers.includes(handler) === true
        : counterpart?.source === "webhook";
    // The endpoint behind a relay was written for the types that it is sent, and may act on any other too.
    const unsent = passOnAll.length > 0 && !matches(await search.subscribed(), envelope) ? passOnAll : [];
    const runs = runsFor(
      services.registry,
      envelope,
      body,
      (route) =>
        !isServed(route) &&
        !unsent.includes(route.handler) &&
        matches(wanted.get(route.handler) ?? [], envelope) &&
        search.applies(route, envelope),
    );
    if (runs.length === 0) continue;
    missing.push({ envelope, body, source: "recovery", runs });
    known.set(envelope.id, { source: "recovery", handlers: runs.map((run) => run.handler) });
  }
  return { events: missing.sort((a, b) => secondOf(a.envelope) - secondOf(b.envelope)), listed: listed.length };
}

/**
 * A handler that either format serves is recovered in the one that Stripe delivers, so that a late retry is a
 * duplicate. Events of v2 resources come in one format only.
 */
function wantedPatterns({ registry }: Services, delivered: Format[]): Map<string, string[]> {
  const formats: Format[] = delivered.length > 0 ? delivered : ["snapshot"];
  return new Map(
    [...registry.patterns].map(([handler, patterns]) => {
      const eitherFormat = new Set(patterns.map(formatOf)).size > 1;
      return [
        handler,
        patterns.filter((pattern) => !eitherFormat || pattern.startsWith("v2.") || formats.includes(formatOf(pattern))),
      ];
    }),
  );
}

/** Oldest first. */
async function listSpan(
  { reader, db }: Services,
  search: Search,
  format: Format,
  patterns: string[],
  span: Span,
): Promise<Listed[] | Crowded> {
  if (patterns.length === 0) return [];
  const { read, limit } = search;
  const listed: Listed[] = [];
  for await (const page of listEvents(reader, format, patterns, span, read)) {
    for (const event of page) {
      const body = JSON.stringify(attributed(event, format, read.account), null, 2);
      const envelope = readEnvelope(body);
      if (envelope && envelope.livemode !== !db.livemode && matches(patterns, envelope))
        listed.push({ envelope, body });
    }
    const oneTooMany = inSpan(search.span, listed)[limit];
    if (oneTooMany) return { crowdedFrom: secondOf(oneTooMany.envelope) };
  }
  return listed.reverse();
}

/** A delivery names the connected account that it comes from. An event listed as that account may not. */
function attributed(event: JsonObject, format: Format, account: string | null): JsonObject {
  if (!account || event.context || event.account) return event;
  return { ...event, [format === "thin" ? "context" : "account"]: account };
}

function ofFormat(patterns: string[], format: Format): string[] {
  return [...new Set(patterns)].filter((pattern) => formatOf(pattern) === format);
}

function inSpan({ from, through }: Span, listed: Listed[]): Listed[] {
  return listed.filter(({ envelope }) => secondOf(envelope) >= from && secondOf(envelope) <= through);
}

function secondOf({ created }: Envelope): number {
  return Math.floor(created.getTime() / 1000);
}
