import type { Envelope } from "../events/envelope.js";
import { matches } from "../events/patterns.js";
import type { FirstSeen } from "../store/handlers.js";
import type { Follow } from "./refreshes.js";

/** When a handler was first seen, in Unix seconds. What came before is history, and is never handled by surprise. */
export function seenSince(firstSeen: FirstSeen, handler: string): number {
  return Math.min(...Object.values(firstSeen.get(handler) ?? {}));
}

/** Whether the handler was already there for events of this type when this one happened. */
export function existedAt(firstSeen: FirstSeen, handler: string, envelope: Envelope): boolean {
  const patterns = Object.entries(firstSeen.get(handler) ?? {});
  return patterns.some(
    ([pattern, since]) => since * 1000 <= envelope.created.getTime() && matches([pattern], envelope),
  );
}

/** Keeps the handlers that `limited` picks from objects that are older than they are. */
export function withoutHistory(
  follows: Follow[],
  firstSeen: FirstSeen,
  limited: (follow: Follow) => boolean,
): Follow[] {
  return follows.map((follow) =>
    limited(follow) ? { ...follow, since: seenSince(firstSeen, follow.handler) } : follow,
  );
}
