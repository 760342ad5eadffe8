import type { Format } from "../events/envelope.js";
import { formatOf } from "../events/patterns.js";
import type { Handler } from "../routing/handler.js";
import type { Registry } from "../routing/registry.js";
import { INVOICE_EVENTS } from "../routing/subscribers.js";
import { eventsNeededFor } from "../stripe/changes.js";
import type { Channel } from "../stripe/destinations.js";
import { typesMatching } from "../stripe/event-types.js";
import { inBothFormats, type Kind } from "../stripe/kinds.js";

const MAX_LISTED = 100;
/** An account that is a connected one under any kind of key. */
const CONNECTED = "platform/connected";

/** Recovery leaves an account alone once it has disconnected, and these tell it. */
const CONNECTING = inBothFormats(["account.application.authorized", "account.application.deauthorized"]);

/**
 * The patterns that must come from the account itself, or from its connected accounts: one list for each handler, and
 * one for `mirror`. A list that has both formats is served by either.
 */
export function neededPatterns(registry: Registry, connect: boolean): string[][] {
  const { mirror, handlers } = registry.declared;
  // Each connected account raises its own `account.updated`.
  const needs = (name: string, handler: Handler): boolean => {
    if (handler.trigger === "change" && handler.kind === "account") return connect;
    return connect
      ? registry.takes(name, CONNECTED) && !(handler.trigger === "event" && handler.byDefault?.accounts)
      : registry.takes(name, null);
  };
  const ofHandlers = Object.entries(handlers).flatMap(([name, handler]) =>
    needs(name, handler) ? [registry.patterns.get(name) ?? []] : [],
  );
  const ofMirror = mirror.filter((kind) => (kind === "account") === connect).flatMap(eventsToMirror);
  return ofMirror.length > 0 ? [...ofHandlers, ofMirror] : ofHandlers;
}

/** The types to subscribe an endpoint of this kind to. */
export function neededTypes(registry: Registry, { format, connect }: Channel): string[] {
  const inFormat = (patterns: string[]): string[] => patterns.filter((pattern) => formatOf(pattern) === format);
  if (!connect) return typesMatching(inFormat(neededPatterns(registry, false).flat()));
  // Relays and the copy do not need connected accounts, but take them.
  const takers = [...registry.handlers.keys()].filter((name) => registry.takes(name, CONNECTED));
  const taken = inFormat([
    ...takers.flatMap((name) => registry.patterns.get(name) ?? []),
    ...registry.declared.mirror.flatMap(eventsToMirror),
  ]);
  return typesMatching(taken.length > 0 ? [...taken, ...inFormat(CONNECTING)] : []);
}

/** The endpoints that the handlers need, if `preferred` is the format for those that either serves. */
export function neededChannels(registry: Registry, preferred: Format): Channel[] {
  return [false, true].flatMap((connect) => {
    const formats = neededPatterns(registry, connect).map((patterns) => formatsOf(patterns, preferred));
    return [...new Set(formats.flat())].sort().map((format) => ({ format, connect }));
  });
}

/** For `stripe listen`, which forwards the account's own events and its connected accounts' together. */
export function typesToListenFor(registry: Registry): Record<Format, string[]> {
  const lists = [...registry.patterns.values()];
  const typesIn = (format: Format): string[] =>
    typesMatching(
      lists
        .filter((patterns) => formatsOf(patterns, "snapshot").includes(format))
        .flat()
        .filter((pattern) => formatOf(pattern) === format),
    );
  return { snapshot: typesIn("snapshot"), thin: typesIn("thin") };
}

/** The CLI sends only one format to an address, so each has a line of its own. */
export function listenLines(types: Record<Format, string[]>, url: string, live = false): string[] {
  const formats: Format[] =
    types.thin.length === 0 ? ["snapshot"] : types.snapshot.length === 0 ? ["thin"] : ["snapshot", "thin"];
  return formats.map((format) => {
    const listed = types[format].join();
    const all = listed === "" || listed.includes("*") || types[format].length > MAX_LISTED;
    // A shell would read the brackets in some thin types.
    const events = all ? `--all-${format}` : `--events ${listed.includes("[") ? `'${listed}'` : listed}`;
    return `stripe listen ${live ? "--live " : ""}${events} --forward-to ${url}`;
  });
}

function eventsToMirror(kind: Kind | "subscriber"): string[] {
  return kind === "subscriber" ? [...eventsNeededFor("subscription"), ...INVOICE_EVENTS] : eventsNeededFor(kind);
}

function formatsOf(patterns: string[], preferred: Format): Format[] {
  const formats = [...new Set(patterns.map(formatOf))];
  return formats.length > 1 ? [preferred] : formats;
}
