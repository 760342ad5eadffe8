import type { Count, Refusals } from "./counts.sql.js";

const SAVE_AFTER_MS = 5000;

export interface CountMemory {
  unsaved: Map<string, Count>;
  refusals?: Refusals;
  savedAt: number;
}

/** Counts in memory and saves every few seconds, so that no request, least of all a forged one, causes a write. */
export class Counters {
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly write: (counts: Count[], refusals: Refusals | undefined) => Promise<void>,
    private readonly memory: CountMemory,
  ) {}

  delivery(answer: string): void {
    this.#add("", answer, 1);
  }

  /** For a delivery that seems to be Stripe's: that it was accepted, or why it was refused. */
  fromStripe(refusal: string | null): void {
    const seen = (this.memory.refusals ??= { inARow: 0, relapses: 0, reason: null, refusedAt: null, acceptedAt: null });
    if (refusal === null) return void Object.assign(seen, { inARow: 0, acceptedAt: new Date() });
    if (seen.inARow++ === 0 && seen.acceptedAt) seen.relapses++;
    Object.assign(seen, { reason: refusal, refusedAt: new Date() });
  }

  attempt(handler: string, outcome: string): void {
    this.#add(handler, outcome, 1);
  }

  isSaveDue(): boolean {
    return Date.now() - this.memory.savedAt > SAVE_AFTER_MS;
  }

  /** Counts that cannot be saved are kept for the next time. */
  async save(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const counts = [...this.memory.unsaved.values()];
    if (counts.length === 0) return;
    const { refusals } = this.memory;
    this.memory.unsaved.clear();
    this.memory.refusals = undefined;
    this.memory.savedAt = Date.now();
    await this.write(counts, refusals).catch(() => {
      this.memory.refusals ??= refusals;
      for (const kept of counts) this.#add(kept.handler, kept.outcome, kept.count);
    });
  }

  #add(handler: string, outcome: string, count: number): void {
    const key = `${outcome} ${handler}`;
    const known = this.memory.unsaved.get(key);
    if (known) known.count += count;
    else this.memory.unsaved.set(key, { handler, outcome, count });
    this.#timer ??= setTimeout(() => void this.save(), SAVE_AFTER_MS).unref();
  }
}
