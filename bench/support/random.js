import { hash } from "node:crypto";

/** Chance that a seed repeats. */
export class Random {
  #draws = 0;

  constructor(seed) {
    this.seed = seed;
  }

  next() {
    return hash("sha256", JSON.stringify([this.seed, this.#draws++]), "buffer").readUIntBE(0, 6) / 2 ** 48;
  }

  chance(probability) {
    return this.next() < probability;
  }

  shuffle(items) {
    const ranks = items.map(() => this.next());
    return [...items.keys()].sort((a, b) => ranks[a] - ranks[b]).map((index) => items[index]);
  }
}
