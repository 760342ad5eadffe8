import type { Format } from "../events/envelope.js";
import { formatOf } from "../events/patterns.js";
import type { Registry } from "../handlers/registry.js";
import { eventsNeededFor } from "../stripe/changes.js";
import type { Channel } from "../stripe/destinations.js";
import { typesMatching } from "../stripe/event-types.js";
import { inBothFormats } from "../stripe/kinds.js";

const MAX_LISTED = 100;

/** Recovery leaves an account alone once it has disconnected, and these tell it. */
const CONNECTING = inBothFormats(["account.application.authorized", "account.application.deauthorized"]);

/**
 * The patterns that must come from the account itself, or from its connected accounts: one list for each handler, and
 * one for `mirror`. A list that has both formats is served by either.
 */
export function neededPatterns(registry: Registry, connect: boolean): string[][] {
  const { mirror, handlers } = registry.declared;
  // Each connected account raises its own `account.updated`.
  const ofAccounts = (kind: string): boolean => kind === "account";
  const wanted = Object.entries(handlers).filter(([name, handler]) =>
    handler.trigger === "change" && ofAccounts(handler.kind)
      ? connect
      : registry.takes(name, connect ? "connected/account" : null),
  );
  const mirrored = mirror.filter((kind) => ofAccounts(kind) === connect);
  return [...wanted.map(([name]) => registry.patterns.get(name) ?? []), mirrored.flatMap(eventsNeededFor)].filter(
    (patterns) => patterns.length > 0,
  );
}

/** The types that an endpoint of this kind must be subscribed to. */
export function neededTypes(registry: Registry, { format, connect }: Channel): string[] {
  const inFormat = (patterns: string[]): string[] => patterns.filter((pattern) => formatOf(pattern) === format);
  const needed = inFormat(neededPatterns(registry, connect).flat());
  if (!connect) return typesMatching(needed);
  const extra = [...CONNECTING, ...registry.declared.mirror.flatMap(eventsNeededFor)];
  return typesMatching(needed.length > 0 ? [...needed, ...inFormat(extra)] : []);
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

export function listenLine({ snapshot, thin }: Record<Format, string[]>, url: string, live = false): string {
  const allSnapshot = snapshot.includes("*") || snapshot.length + thin.length === 0;
  const allThin = thin.length > MAX_LISTED || thin.some((type) => type.endsWith("*"));
  const types = [...(allSnapshot ? [] : snapshot), ...(allThin ? [] : thin)].join();
  // A shell would read the brackets in some thin types.
  const events = types && `--events ${types.includes("[") ? `'${types}'` : types}`;
  const flags = [live && "--live", allSnapshot && "--all-snapshot", allThin && "--all-thin", events];
  return `stripe listen ${flags.filter(Boolean).join(" ")} --forward-to ${url}`;
}

/** A relay can ask for both formats, and for v2's events, which are always thin. */
function formatsOf(patterns: string[], preferred: Format): Format[] {
  const formats = [...new Set(patterns.map(formatOf))];
  return formats.length > 1 && !patterns.some((pattern) => pattern.startsWith("v2.")) ? [preferred] : formats;
}
