import type { ClaimedRun } from "./run.js";

/** A worker claims ahead as many runs as it has finished in this time. */
const WINDOW_MS = 50;
const MOST_RUNS = 100;
/** No run starts later than this after its claim was sent. It is given back instead. */
export const HOLD_MS = 150;

export interface Waiting {
  run: ClaimedRun;
  /** When the claim was sent, and when its answer came. */
  claimedAt: number;
  receivedAt: number;
}

/**
 * The runs that a worker has claimed before it has slots for them, and how many more it may claim. These are only
 * usual runs of `on` handlers. An event never changes, so nothing that such a run is given can get stale meanwhile.
 */
export class RunsAhead {
  #waiting: Waiting[] = [];
  /** The attempts that have ended lately, oldest first. */
  #recent: { handler: string; startedAt: number }[] = [];
  /** The last claim has seen a run that needs a slot and cannot be claimed ahead. It goes first. */
  #othersWait = false;
  #claimMs = 0;
  readonly #holdMs: number;

  constructor(leaseMs: number) {
    this.#holdMs = Math.min(HOLD_MS, leaseMs / 2);
  }

  get size(): number {
    return this.#waiting.length;
  }

  /** Whether there is enough to start that the next claim can wait. */
  get isStocked(): boolean {
    return !this.#othersWait && this.#waiting.length > this.#recent.length / 2;
  }

  noteEnded(handler: string, startedAt: number): void {
    if (this.#recent.push({ handler, startedAt }) > MOST_RUNS) this.#recent.shift();
  }

  /** By handler, how many more runs to claim ahead. None while the database or any running handler is slow. */
  wanted(running: { startedAt: number }[]): Map<string, number> {
    this.#recent = this.#recent.filter(({ startedAt }) => since(startedAt) <= WINDOW_MS);
    const isSlow = this.#claimMs > WINDOW_MS || running.some(({ startedAt }) => since(startedAt) > this.#holdMs);
    const step = isSlow || this.#othersWait ? 0 : 1;
    const counts = new Map<string, number>();
    for (const { handler } of this.#recent) counts.set(handler, (counts.get(handler) ?? 0) + step);
    for (const { run } of this.#waiting) counts.set(run.handler, Math.max(0, (counts.get(run.handler) ?? 0) - 1));
    return counts;
  }

  add(runs: ClaimedRun[], claimedAt: number, othersWait: boolean): void {
    const receivedAt = Date.now();
    for (const run of runs) this.#waiting.push({ run, claimedAt, receivedAt });
    this.#claimMs = since(claimedAt);
    this.#othersWait = othersWait;
  }

  takeToStart(count: number): Waiting[] {
    return this.#othersWait ? [] : this.#waiting.splice(0, count);
  }

  /** All of them, once the oldest has waited too long or none is wanted any more. */
  takeToGiveBack(isWanted: boolean): Waiting[] {
    const [oldest] = this.#waiting;
    if (!oldest || (isWanted && since(oldest.claimedAt) < this.#holdMs)) return [];
    this.#recent = [];
    return this.#waiting.splice(0);
  }
}

/** A clock that has been set back counts as time that has passed. */
function since(time: number): number {
  return Math.abs(Date.now() - time);
}
