import type { KnownRoute } from "./routes.sql.js";
import { REFRESH } from "./refreshes.js";
import { isCovered, keyOfRoute, type Route } from "./routes.js";

/** Since when each handler has taken what. What came before is history, and is never handled by surprise. */
export class History {
  constructor(
    readonly routes: readonly KnownRoute[],
    private readonly ourKeys: readonly string[],
  ) {}

  /** In Unix milliseconds. Infinity for a route that has not been seen. */
  firstSeen(route: Route): number {
    return earliest(this.routes.filter((known) => isCovered(route, [keyOfRoute(known)])));
  }

  /** In Unix seconds, as Stripe's times are. */
  firstSecond(route: Route): number {
    return Math.floor(this.firstSeen(route) / 1000);
  }

  /** When the newest of a handler's routes was first seen, in Unix seconds. */
  lastAdded(handler: string): number {
    const own = this.routes.filter((route) => route.handler === handler && isCovered(route, this.ourKeys));
    return Math.floor(Math.max(...own.map((route) => route.firstSeenMs)) / 1000);
  }

  /** When the first handler was seen, in Unix seconds. */
  get start(): number {
    return Math.floor(earliest(this.routes) / 1000);
  }

  /**
   * Whether an event that never arrived is for this route: it happened after the route was first seen, or in the time
   * of a handler that has since gone. This may be that handler's new name, and nobody else would take the event.
   */
  owes(route: Route, created: Date, topicsOfEvent: string[]): boolean {
    const gone = this.routes.filter(
      (known) =>
        known.handler !== REFRESH &&
        !isCovered(known, this.ourKeys) &&
        topicsOfEvent.some((topic) => topic.startsWith(known.topic)),
    );
    return Math.floor(Math.min(this.firstSeen(route), earliest(gone)) / 1000) * 1000 <= created.getTime();
  }
}

function earliest(routes: readonly KnownRoute[]): number {
  return Math.min(...routes.map((route) => route.firstSeenMs));
}
