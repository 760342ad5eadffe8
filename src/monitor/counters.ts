import type { Count } from "../store/counts.js";

const SAVE_AFTER_MS = 5000;

/** Counts in memory and saves every few seconds, so that no request, least of all a forged one, causes a write. */
export class Counters {
  #counts = new Map<string, Count>();
  #savedAt = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(private readonly write: (counts: Count[]) => Promise<void>) {}

  delivery(answer: string): void {
    this.#add("", answer, 1);
  }

  attempt(handler: string, outcome: string): void {
    this.#add(handler, outcome, 1);
  }

  isSaveDue(): boolean {
    return Date.now() - this.#savedAt > SAVE_AFTER_MS;
  }

  /** Counts that cannot be saved are kept for the next time. */
  async save(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const counts = [...this.#counts.values()];
    if (counts.length === 0) return;
    this.#counts = new Map();
    this.#savedAt = Date.now();
    await this.write(counts).catch(() => counts.forEach((kept) => this.#add(kept.handler, kept.outcome, kept.count)));
  }

  #add(handler: string, outcome: string, count: number): void {
    const key = `${outcome} ${handler}`;
    const known = this.#counts.get(key);
    if (known) known.count += count;
    else this.#counts.set(key, { handler, outcome, count });
    this.#timer ??= setTimeout(() => void this.save(), SAVE_AFTER_MS).unref();
  }
}
