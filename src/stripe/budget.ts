import { setTimeout as sleep } from "node:timers/promises";
import { InboxError } from "../util/errors.js";

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 30_000;

/** A read would have to wait longer than its caller can. */
export class RateLimited extends InboxError {
  constructor(readonly waitMs: number) {
    super("rate_limited", "Reads from Stripe are waiting for its rate limit.");
  }
}

/** Rations reads: so many in any second, and none for a while after a 429. */
export class Budget {
  /** When the latest reads were, or will be, sent. */
  readonly #turns: number[] = [];
  #pausedUntil = 0;
  #pauseMs = FIRST_PAUSE_MS;

  constructor(private readonly perSecond: number) {}

  async take(deadline: number, signal?: AbortSignal): Promise<void> {
    const now = Date.now();
    const turn = Math.max(now, this.#pausedUntil, (this.#turns.at(-this.perSecond) ?? 0) + 1000);
    if (turn > Math.max(now, deadline)) throw new RateLimited(turn - now);
    if (this.#turns.push(turn) > this.perSecond) this.#turns.shift();
    if (turn > now) await sleep(turn - now, undefined, { signal });
  }

  /** Reads that were refused together lengthen the pause once. */
  refused(): void {
    if (Date.now() < this.#pausedUntil) return;
    this.#pausedUntil = Date.now() + this.#pauseMs * (1 + Math.random() / 2);
    this.#pauseMs = Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS);
  }

  accepted(): void {
    this.#pauseMs = FIRST_PAUSE_MS;
  }
}
