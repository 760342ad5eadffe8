import { AsyncLocalStorage } from "node:async_hooks";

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

/** One call of `step`, `transaction` or `user`. */
export interface Call {
  kind: "step" | "transaction" | "user";
  /** As a message names it. */
  label: string;
}

export interface Failure {
  call: Call;
  error: unknown;
  promise: { asked: boolean };
  /** The step or transaction whose callback made the call. */
  inside: Call | undefined;
  /** The first step or transaction that was finished in spite of it. */
  finishedAfter?: Call;
}

const inCallback = new AsyncLocalStorage<{ of: StartedSteps; call: Call }>();

/** The calls that a handler has started. A forgotten `await` must neither lose a write nor end the process. */
export class StartedSteps {
  readonly #underWay = new Set<Promise<void>>();
  #failures: Failure[] = [];

  /** Oldest first. */
  get failures(): readonly Failure[] {
    return this.#failures;
  }

  /** The call whose callback is running here. A worker that a callback has woken runs other attempts inside it. */
  get current(): Call | undefined {
    const found = inCallback.getStore();
    return found?.of === this ? found.call : undefined;
  }

  /** Returns the promise to give to the handler. */
  add<T>(call: Call, work: () => Promise<T>): Promise<T> {
    const inside = this.current;
    const caught = this.#failures.filter(({ promise }) => promise.asked);
    const working = inCallback.run({ of: this, call }, work);
    const promise = new Watched<T>((resolve, reject) => void working.then(resolve, reject));
    const ended: Promise<void> = promise.then(
      () => {
        this.#underWay.delete(ended);
        if (call.kind === "user") return;
        for (const failure of [...caught, ...this.failuresInside(call)]) failure.finishedAfter ??= call;
      },
      (error) => {
        this.#underWay.delete(ended);
        this.#failures.push({ call, error, promise, inside });
      },
    );
    promise.asked = false;
    this.#underWay.add(ended);
    return promise;
  }

  failuresInside(call: Call | undefined): Failure[] {
    return this.#failures.filter(({ inside }) => inside === call);
  }

  /** For an error that an optional step has ended with: the calls inside it that threw it count no longer. */
  excuse(error: unknown): void {
    this.#failures = this.#failures.filter((failure) => !failure.inside || failure.error !== error);
  }

  async allEnded(): Promise<void> {
    while (this.#underWay.size > 0) await Promise.all(this.#underWay);
  }

  /** Waits for the rest, and throws any failure that the handler, which has returned, cannot have seen. */
  async finish(): Promise<void> {
    const earlier = new Set(this.#failures);
    await this.allEnded();
    const missed = this.#failures.find((failure) => !earlier.has(failure) || !failure.promise.asked);
    if (missed) throw missed.error;
  }
}
