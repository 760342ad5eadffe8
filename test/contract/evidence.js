import { idOf, statesIn } from "../support/recordings.js";

export const isBeforeBasil = (version) => version < "2025-03-31";

/** What an assumption can ask of one recording. */
export function evidenceOf(recording) {
  const states = statesIn(recording);
  const ofKind = (kind) => states.filter(({ object }) => object.object === kind);
  const versions = new Map(states.map(({ object, version }) => [object, version]));
  const latest = new Map(states.map(({ object }) => [object.id, object]));
  const reads = recording.exchanges
    .map((exchange, at) => {
      const { pathname, searchParams } = new URL(exchange.path, "http://127.0.0.1");
      const all = [...searchParams];
      const named = (name) => all.flatMap(([key, value]) => (key.split("[")[0] === name ? value : []));
      const filters = all.filter(([key]) => !/^(limit|expand|starting_after|types)\b/.test(key));
      const [expand, types, [limit], [after]] = ["expand", "types", "limit", "starting_after"].map(named);
      const nextWrite = recording.exchanges.findIndex(({ method }, place) => place > at && method !== "GET");
      return {
        ...exchange,
        at,
        until: nextWrite < 0 ? Infinity : nextWrite,
        pathname,
        filters: Object.fromEntries(filters),
        expand,
        types,
        limit,
        after,
      };
    })
    .filter(({ method }) => method === "GET");

  return {
    /** Each has its place, `at`, and that of the next write, `until`. */
    reads,
    /** The pages of lists, or of the list at one path. */
    lists: (path) => reads.filter(({ pathname, body }) => body.object === "list" && pathname === (path ?? pathname)),
    /** Delivered or listed. */
    events: [
      ...recording.events,
      ...reads.flatMap(({ pathname, body }) => (pathname === "/v1/events" && body.data) || []),
    ],
    /** Every state of every object of a kind that passes `test`. */
    all: (kind, test = () => true) =>
      ofKind(kind)
        .map(({ object }) => object)
        .filter(test),
    /** The last state of each object of a kind, of those that were shown before an exchange. */
    before: (at, kind) => [
      ...new Map(
        ofKind(kind)
          .filter((state) => state.at < at)
          .map(({ object }) => [object.id, object]),
      ).values(),
    ],
    /** The last state that was shown, if any. */
    find: (reference) => latest.get(idOf(reference)),
    versionOf: (object) => versions.get(object),
  };
}
