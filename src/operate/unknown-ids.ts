import { setTimeout as sleep } from "node:timers/promises";
import type { Services } from "../app/services.js";
import type { Target } from "../routing/refreshes.js";
import { KINDS } from "../stripe/kinds.js";
import { withQuery } from "../stripe/reader.js";
import { RateLimited } from "../util/errors.js";
import { at, textAt } from "../util/json.js";
import { hasEventAbout } from "./unknown-ids.sql.js";

/** In the long run, ids that Stripe does not know cost one read in this time, and the list of events one more. */
const TURN_MS = 1000;
/** So many can be looked up at once. */
const TURNS_AHEAD = 10;

/**
 * Rations the reads for ids that come from visitors. An id that Stripe knows gives its turn back. While others have
 * used up the turns, a buyer's id is told from theirs by its event.
 */
export class UnknownIds {
  #nextTurnAt = 0;
  /** By kind and account: the list that is read next, for all who wait. */
  readonly #lists = new Map<string, Promise<unknown[]>>();

  constructor(private readonly services: Services) {}

  /** Calls `read`, or throws `RateLimited` if nothing has allowed that by the deadline. */
  async lookUp<Found>(target: Target, deadline: number, read: () => Promise<Found | null>): Promise<Found | null> {
    if (await hasEventAbout(this.services.db, target.id)) return read();
    while (!this.#takeTurn()) {
      if ((await this.#newestIds(target)).includes(target.id)) return read();
      if (Date.now() >= deadline) throw new RateLimited(TURN_MS);
    }
    const found = await read();
    if (found) this.#nextTurnAt -= TURN_MS;
    return found;
  }

  #takeTurn(): boolean {
    const now = performance.now();
    const next = Math.max(now, this.#nextTurnAt) + TURN_MS;
    if (next - now > TURNS_AHEAD * TURN_MS) return false;
    this.#nextTurnAt = next;
    return true;
  }

  /** The objects of Stripe's newest events of this kind. They are read after this call, so none is missed. */
  #newestIds({ kind, account }: Target): Promise<unknown[]> {
    const key = `${kind} ${account}`;
    const readNext = async (): Promise<unknown[]> => {
      await sleep(TURN_MS);
      this.#lists.delete(key);
      const path = withQuery("/v1/events", { types: KINDS[kind].events, limit: 100 });
      const events = at(await this.services.reader.get(path, { account, patienceMs: TURN_MS }), "data");
      return Array.isArray(events) ? events.map((event) => textAt(event, "data", "object", "id")) : [];
    };
    const list = this.#lists.get(key) ?? readNext().catch(() => []);
    this.#lists.set(key, list);
    return list;
  }
}
