import type { Count } from "../store/counts.js";

const SAVE_AFTER_MS = 5000;

export interface CountMemory {
  unsaved: Map<string, Count>;
  savedAt: number;
}

/** Counts in memory and saves every few seconds, so that no request, least of all a forged one, causes a write. */
export class Counters {
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly write: (counts: Count[]) => Promise<void>,
    private readonly memory: CountMemory,
  ) {}

  delivery(answer: string): void {
    this.#add("", answer, 1);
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
    this.memory.unsaved.clear();
    this.memory.savedAt = Date.now();
    await this.write(counts).catch(() => counts.forEach((kept) => this.#add(kept.handler, kept.outcome, kept.count)));
  }

  #add(handler: string, outcome: string, count: number): void {
    const key = `${outcome} ${handler}`;
    const known = this.memory.unsaved.get(key);
    if (known) known.count += count;
    else this.memory.unsaved.set(key, { handler, outcome, count });
    this.#timer ??= setTimeout(() => void this.save(), SAVE_AFTER_MS).unref();
  }
}
