import { setTimeout as sleep } from "node:timers/promises";
import pLimit, { type LimitFunction } from "p-limit";
import { RateLimited } from "../util/errors.js";

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 30_000;

/** How many turns a read may take ahead of the steady rate. Whoever may go further ahead goes first. */
const TURNS_AHEAD = { usual: 2, page: 3, urgent: 5, awaited: 7 };

export type ReadPriority = keyof typeof TURNS_AHEAD;

/** Takes the next turn, unless that is more than `aheadMs` away. Resolves to how long to wait first, or 0. */
export type TakeTurn = (name: string, turnMs: number, aheadMs: number) => Promise<number>;

export interface Turn {
  /** Reads of one name share a limit. */
  name: string;
  priority: ReadPriority;
  deadline: number;
  signal?: AbortSignal;
}

/** Rations reads: so many a second, and none for a while after a 429. */
export class Budget {
  /** Only the first of each line asks for a turn. */
  readonly #lines = new Map<string, LimitFunction>();
  readonly #nextTurnAt = new Map<string, number>();
  #pausedUntil = 0;
  #putOffUntil = 0;
  #pauseMs = FIRST_PAUSE_MS;

  /** `shared` gives the turns that all processes share. Where it gives none, or fails, this process counts alone. */
  constructor(
    private readonly perSecond: number,
    private readonly shared: () => TakeTurn | undefined = () => undefined,
  ) {}

  async take({ name, priority, deadline, signal }: Turn): Promise<void> {
    const [turnMs, shared] = [1000 / this.perSecond, this.shared()];
    const aheadMs = TURNS_AHEAD[priority] * turnMs;
    const ask = async (): Promise<number> => {
      if (performance.now() < this.#pausedUntil) return this.#pausedUntil - performance.now();
      if (turnMs === 0) return 0;
      const alone = (): number => this.#takeAlone(name, turnMs, aheadMs);
      return shared ? shared(name, turnMs, aheadMs).catch(alone) : alone();
    };

    const key = `${name} ${priority} ${shared !== undefined}`;
    const line = this.#lines.get(key) ?? pLimit(1);
    this.#lines.set(key, line);
    const lineMs = line.pendingCount * turnMs;
    if (lineMs > Math.max(0, deadline - Date.now())) throw this.#putOff(lineMs);
    await line(async () => {
      for (let waitMs = await ask(); waitMs > 0; waitMs = await ask()) {
        if (Date.now() + waitMs > deadline) throw this.#putOff(waitMs);
        await sleep(waitMs, undefined, { signal });
      }
    });
  }

  /** How long until every read that it has put off may come back. */
  get putOffMs(): number {
    return Math.max(0, this.#putOffUntil - performance.now());
  }

  /** Reads that were refused together lengthen the pause once. */
  refused(): void {
    if (performance.now() < this.#pausedUntil) return;
    this.#pausedUntil = performance.now() + this.#pauseMs * (1 + Math.random() / 2);
    this.#pauseMs = Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS);
  }

  accepted(): void {
    this.#pauseMs = FIRST_PAUSE_MS;
  }

  #putOff(waitMs: number): RateLimited {
    this.#putOffUntil = Math.max(this.#putOffUntil, performance.now() + waitMs);
    return new RateLimited(waitMs);
  }

  #takeAlone(name: string, turnMs: number, aheadMs: number): number {
    const now = performance.now();
    const next = Math.max(now, this.#nextTurnAt.get(name) ?? 0);
    if (next - now > aheadMs) return next - now - aheadMs;
    this.#nextTurnAt.set(name, next + turnMs);
    return 0;
  }
}
