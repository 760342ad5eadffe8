import { setTimeout as sleep } from "node:timers/promises";
import { takeReadTurn } from "../app/read-turns.sql.js";
import type { Services } from "../app/services.js";
import { writeFact } from "../db/facts.sql.js";
import type { Target } from "../routing/refreshes.js";
import { KINDS } from "../stripe/kinds.js";
import { withQuery } from "../stripe/reader.js";
import { RateLimited } from "../util/errors.js";
import { at, textAt } from "../util/json.js";
import { digest } from "../util/text.js";
import { isVouchedFor } from "./unknown-ids.sql.js";

const TURNS = "unknown ids";
/** In the long run, ids that Stripe does not know cost one read in this time, and the list of events one more. */
const TURN_MS = 1000;
/** So many can be looked up at once. */
const TURNS_AHEAD = 10;

/**
 * Rations the reads for ids that come from visitors, over all processes. An id that Stripe knows gives its turn back.
 * While others have used up the turns, a buyer's id is told from theirs by its event.
 */
export class UnknownIds {
  /** By name, the list that is read next, for all who wait. */
  readonly #lists = new Map<string, Promise<void>>();

  constructor(private readonly services: Services) {}

  /** Calls `read`, or throws `RateLimited` if nothing has allowed that by the deadline. */
  async lookUp<Found>(target: Target, deadline: number, read: () => Promise<Found | null>): Promise<Found | null> {
    const { db } = this.services;
    const list = `newest ${target.kind} ${target.account ?? ""}`;
    while (!(await isVouchedFor(db, target.id, list, digest(target.id)))) {
      if ((await takeReadTurn(db, TURNS, TURN_MS, (TURNS_AHEAD - 1) * TURN_MS)) === 0) {
        const found = await read();
        if (found) await takeReadTurn(db, TURNS, -TURN_MS, TURNS_AHEAD * TURN_MS);
        return found;
      }
      if (Date.now() >= deadline) throw new RateLimited(TURN_MS);
      if (!this.#lists.has(list))
        this.#lists.set(
          list,
          this.#listSoon(list, target).catch(() => {}),
        );
      await this.#lists.get(list);
    }
    return read();
  }

  /** One process stores the objects of Stripe's newest events of this kind. As digests, which no erasure must find. */
  async #listSoon(list: string, { kind, account }: Target): Promise<void> {
    const { db, reader } = this.services;
    await sleep(TURN_MS);
    this.#lists.delete(list);
    if ((await takeReadTurn(db, list, TURN_MS, TURN_MS / 10)) > 0) return;
    const path = withQuery("/v1/events", { types: KINDS[kind].events, limit: 100 });
    const events = at(await reader.get(path, { account, patienceMs: TURN_MS }), "data");
    const ids = Array.isArray(events) ? events.map((event) => textAt(event, "data", "object", "id")) : [];
    await writeFact(db, list, ids.map((id) => digest(id)).join(" "));
  }
}
