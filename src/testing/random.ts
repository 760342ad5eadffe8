import { digest } from "../util/text.js";

/** Chance that a seed repeats. */
export class Random {
  #draws = 0;

  constructor(private readonly seed: string | number) {}

  hex(): string {
    return digest(this.seed, this.#draws++);
  }

  /** From 0 up to, but not including, 1. */
  next(): number {
    return Number.parseInt(this.hex().slice(0, 12), 16) / 2 ** 48;
  }

  chance(probability = 0): boolean {
    return probability > 0 && this.next() < probability;
  }

  shuffle<T>(items: readonly T[]): T[] {
    const ranked = items.map((item) => ({ item, rank: this.next() }));
    return ranked.sort((a, b) => a.rank - b.rank).map(({ item }) => item);
  }
}
