import type { Services } from "../app/services.js";
import { readFact, removeFact, writeFact } from "../db/facts.sql.js";

/** A sweep that has been under way for this long is not keeping up. */
const BEHIND_SECONDS = 3600;

/** Where a sweep stopped when its time ran out. Times are in Unix seconds. */
export interface Unfinished {
  beganAt: number;
  from: number;
  /** Of the span to try next. */
  length: number;
}

/** Keeps the place within one automatic sweep, for this code's handlers, so that short calls add up. */
export class SweepPlace {
  readonly #fact: string;

  constructor(
    private readonly services: Services,
    account: string | null,
  ) {
    this.#fact = `sweep ${services.registry.set.id} ${account}`;
  }

  /** Alerts if that sweep is far behind. */
  async read(now: number): Promise<Unfinished | null> {
    const place: Unfinished | null = JSON.parse((await readFact(this.services.db, this.#fact)) ?? "null");
    if (place && place.beganAt < now - BEHIND_SECONDS) {
      const message = `Recovery is behind: it has come only as far as ${new Date(place.from * 1000).toISOString()}. Call the cron route more often or for longer, or run \`stripe-inbox recover\`.`;
      this.services.monitor.alerts.remind({ kind: "recovery_failed", message }, "behind");
    }
    return place;
  }

  async save(place: Unfinished): Promise<void> {
    await writeFact(this.services.db, this.#fact, JSON.stringify(place));
  }

  clear(): Promise<void> {
    return removeFact(this.services.db, this.#fact);
  }
}
