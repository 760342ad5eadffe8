/** A promise that knows whether anyone has asked for its result. */
class Watched<T> extends Promise<T> {
  static override readonly [Symbol.species] = Promise;
  asked = false;

  // oxlint-disable-next-line unicorn/no-thenable
  override then<A = T, B = never>(
    onValue?: ((value: T) => A | PromiseLike<A>) | null,
    onError?: ((error: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    this.asked = true;
    return super.then(onValue, onError);
  }
}

/** The steps that a handler has started. A forgotten `await` must neither lose a write nor end the process. */
export class StartedSteps {
  readonly #underWay = new Set<Promise<void>>();
  readonly #failed: { promise: Watched<unknown>; error: unknown }[] = [];

  /** Returns the promise to give to the handler. */
  add<T>(step: Promise<T>): Promise<T> {
    const promise = new Watched<T>((resolve, reject) => void step.then(resolve, reject));
    const ended: Promise<void> = promise.then(
      () => void this.#underWay.delete(ended),
      (error) => {
        this.#underWay.delete(ended);
        this.#failed.push({ promise, error });
      },
    );
    promise.asked = false;
    this.#underWay.add(ended);
    return promise;
  }

  async allEnded(): Promise<void> {
    while (this.#underWay.size > 0) await Promise.all(this.#underWay);
  }

  /** Waits for the rest, and throws any failure that the handler, which has returned, cannot have dealt with. */
  async finish(): Promise<void> {
    const earlier = this.#failed.length;
    await this.allEnded();
    const missed = this.#failed.find(({ promise }, index) => index >= earlier || !promise.asked);
    if (missed) throw missed.error;
  }
}
