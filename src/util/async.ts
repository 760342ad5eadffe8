import { InboxError } from "./errors.js";

/** Rejects with the code `timeout` if `work` takes longer than `ms`. The work itself goes on. */
export function within<T>(ms: number, what: string, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(
      () => reject(new InboxError("timeout", `${what} took longer than ${ms} ms.`)),
      Math.min(ms, 2 ** 31 - 1),
    );
    void work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** Waits for `work` to end, either way, but no longer than `ms`. */
export async function waitAtMost(ms: number, work: Promise<unknown>): Promise<void> {
  await within(ms, "Waiting", work).catch(() => {});
}

/** Runs `work` once and shares its result. A failure is not remembered, so the next call tries again. */
export function cacheSuccess<T>(work: () => Promise<T>): () => Promise<T> {
  let result: Promise<T> | undefined;
  return () =>
    (result ??= work().catch((error: unknown) => {
      result = undefined;
      throw error;
    }));
}

/** A sleep that can be cut short. A `ring` while nobody sleeps cuts the next sleep short. */
export class Alarm {
  #rung = false;
  #wake: (() => void) | undefined;

  ring(): void {
    this.#rung = true;
    this.#wake?.();
  }

  reset(): void {
    this.#rung = false;
  }

  /** Resolves to whether it was rung. */
  async sleep(ms: number): Promise<boolean> {
    if (!this.#rung) {
      let timer: NodeJS.Timeout | undefined;
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
        timer = setTimeout(resolve, ms);
      });
      clearTimeout(timer);
    }
    const rung = this.#rung;
    this.#rung = false;
    return rung;
  }
}

/** Calls `work` now, and again `ms` after each call ends, until the returned function is called. */
export function repeat(
  ms: number,
  work: () => Promise<unknown>,
  onError: (error: unknown) => void,
): () => Promise<void> {
  const alarm = new Alarm();
  const loop = (async () => {
    do await work().catch(onError);
    while (!(await alarm.sleep(ms)));
  })();
  return () => {
    alarm.ring();
    return loop;
  };
}

/** As `AbortSignal.timeout`, for any number of milliseconds. */
export function timeoutSignal(ms: number): AbortSignal {
  return AbortSignal.timeout(Math.min(Math.max(0, Math.ceil(ms)), 2 ** 31 - 1));
}
