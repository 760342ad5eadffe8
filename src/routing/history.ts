import { REFRESH } from "./refreshes.js";
import { isCovered, keyOfRoute, type HandlerSet, type Route } from "./routes.js";
import type { DeclaredRoute, KnownRoute } from "./routes.sql.js";

/** Since when each handler has taken what. What came before is history, and is never handled by surprise. */
export class History {
  constructor(
    readonly routes: readonly KnownRoute[],
    private readonly ours: { routes: readonly DeclaredRoute[]; set: HandlerSet },
  ) {}

  /** From when on the route gets every event, in Unix milliseconds. Infinity if it has not been seen. */
  addedMs(route: Route): number {
    return Math.min(...this.#covering(route).map(({ addedMs }) => addedMs));
  }

  /** When it was first seen, also under a former name. In Unix seconds, as Stripe's times are. */
  firstSecond(route: Route): number {
    return inSeconds(this.#covering(route).map(({ firstSeenMs }) => firstSeenMs));
  }

  /** The same, or the start of the time before it in which the handler may have been at work. */
  earliestSecond(route: Route): number {
    return inSeconds(this.#covering(route).map(({ firstSeenMs, unsureSinceMs }) => unsureSinceMs ?? firstSeenMs));
  }

  /** When the first handler was seen, in Unix seconds. */
  get start(): number {
    return inSeconds(this.routes.map(startOf));
  }

  /**
   * Whether an event that never arrived is for this route: it happened after the route was first seen, or in the time
   * of a handler that has since gone. This may be that handler's new name, and nobody else would take the event. A
   * handler whose new name is declared, and takes the event, has not gone.
   */
  owes(route: Route, created: Date, topicsOfEvent: string[]): boolean {
    const takes = (one: Route): boolean => topicsOfEvent.some((topic) => topic.startsWith(one.topic));
    const renamed = this.ours.routes
      .filter((one) => one.handler !== route.handler && takes(one))
      .flatMap(({ formerly = [] }) => formerly);
    const gone = this.routes.filter(
      (known) =>
        takes(known) && ![REFRESH, ...renamed].includes(known.handler) && !isCovered(known, this.ours.set.routeKeys),
    );
    return inSeconds([...this.#covering(route), ...gone].map(startOf)) * 1000 <= created.getTime();
  }

  #covering(route: Route): KnownRoute[] {
    return this.routes.filter((known) => isCovered(route, [keyOfRoute(known)]));
  }
}

function startOf({ firstSeenMs, addedMs }: KnownRoute): number {
  return Math.min(firstSeenMs, addedMs);
}

function inSeconds(times: number[]): number {
  return Math.floor(Math.min(...times) / 1000);
}
