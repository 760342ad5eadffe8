import type { Runner } from "./attempt.js";
import type { Pool } from "./claim.sql.js";
import type { ClaimedRun } from "./run.js";

const RESERVED_SHARE = 1 / 5;
/** Refreshes mostly wait for Stripe, so they have slots of their own, in proportion to `concurrency`. */
const READ_SLOTS = { share: 1.6, max: 32, reservedShare: 3 / 8 };
const CHORE_SLOTS = 4;
/** A handler that has had no room for this long no longer holds up the runs behind it in a lane. */
const STUCK_MS = 1000;
const SUSPECT_ALONE_MS = 5000;

/** Shares a worker's slots out, so that no backlog and no hanging handler takes them all. */
export class Slots {
  /** By queue, the lane that it stopped at. The queue that has waited longest comes first. */
  readonly turns = new Map<string, string>();
  readonly #startedAt = new Map<string, number>();
  readonly #reserved: number;
  #suspectStartedAt = 0;

  constructor(
    private readonly concurrency: number,
    private readonly runners: ReadonlyMap<string, Runner>,
  ) {
    this.#reserved = this.#reservedAmong([...runners.values()].filter(({ pool }) => pool === "handlers").length);
  }

  /** The pools that have room for any of these handlers while `running` is under way, or that claim `ahead`. */
  pools(names: string[], running: { handler: string }[], ahead: ReadonlyMap<string, number>): Pool[] {
    const held = new Map<string, number>();
    for (const { handler } of running) held.set(handler, (held.get(handler) ?? 0) + 1);
    const inPool = (pool: Runner["pool"], all: string[]): string[] =>
      all.filter((name) => this.runners.get(name)?.pool === pool);
    const used = (pool: Runner["pool"]): number =>
      inPool(pool, [...held.keys()]).reduce((sum, name) => sum + (held.get(name) ?? 0), 0);
    const poolOf = (members: string[], free: number, reserved: number): Pool => ({
      free: Math.max(0, free),
      reserved,
      spare: members.some((name) => ahead.has(name)) ? this.concurrency : undefined,
      handlers: Object.fromEntries(
        members.map((name) => [
          name,
          { held: held.get(name) ?? 0, max: this.runners.get(name)?.concurrency, ahead: ahead.get(name) },
        ]),
      ),
    });

    const handlers = inPool("handlers", names);
    const free = this.concurrency - used("handlers");
    const reserved = this.#reservedAmong(handlers.length);
    const isStuck = (name: string): boolean =>
      free <= reserved && held.has(name) && Date.now() - (this.#startedAt.get(name) ?? 0) > STUCK_MS;
    const size = Math.min(Math.floor(READ_SLOTS.share * this.concurrency), READ_SLOTS.max);
    return [
      poolOf(
        handlers.filter((name) => !isStuck(name)),
        free,
        reserved,
      ),
      poolOf(inPool("reads", names), size - used("reads"), Math.floor(READ_SLOTS.reservedShare * size)),
      { ...poolOf(inPool("chores", names), CHORE_SLOTS - used("chores"), 0), oldestFirst: true },
    ].filter((pool) => (pool.free > 0 || pool.spare) && Object.keys(pool.handlers).length > 0);
  }

  /** How many runs that were claimed ahead can start. They take no slot that is reserved, or `promised` to a claim. */
  freeForRunsAhead(running: number, promised: number): number {
    return Math.max(0, this.concurrency - running - Math.max(promised, this.#reserved));
  }

  #reservedAmong(handlers: number): number {
    return Math.min(handlers - 1, this.concurrency - 1, Math.ceil(RESERVED_SHARE * this.concurrency));
  }

  /** One suspect at a time, so that a crash shows which one it was. A slow one holds up the next only for a moment. */
  admitsSuspect(running: ClaimedRun[]): boolean {
    return !running.some(({ suspect }) => suspect) || Date.now() - this.#suspectStartedAt > SUSPECT_ALONE_MS;
  }

  started({ handler, queue, lane, suspect }: ClaimedRun): void {
    if (suspect) this.#suspectStartedAt = Date.now();
    this.#startedAt.set(handler, Date.now());
    if (queue === null) return;
    this.turns.delete(queue);
    this.turns.set(queue, lane);
  }
}
