import { InboxError } from "../util/errors.js";
import { isObject } from "../util/json.js";

/** Can be called and asked for anything, and never answers. An error instead would have no `catch`, and end the process. */
const NO_ANSWER: object = new Proxy(() => {}, { get: () => NO_ANSWER, apply: () => NO_ANSWER });

/** As deep as `tx.query.orders.findMany()`. */
const PROPERTY_DEPTH = 2;

/**
 * Knows which queries of a transaction's callback are under way, whichever driver or ORM makes them. Without that, a
 * forgotten `await` would commit the first half of the writes.
 */
export class WatchedQueries {
  readonly #underWay = new Set<Promise<void>>();
  readonly #originals = new WeakMap<object, object>();
  #state: "open" | "committing" | "closed" = "open";
  #idle: NodeJS.Timeout | undefined;

  constructor(
    private readonly idleMs: number,
    private readonly onLateQuery: (error: Error) => void,
  ) {}

  /** Resolves to the callback's result, if it has left no query behind. Afterwards no query can be made. */
  async during<T>(callback: () => Promise<T>, interrupted: Promise<never>): Promise<T> {
    const idle = new Promise<never>((_, reject) => {
      this.#idle = setTimeout(() => this.#underWay.size === 0 && reject(idleError(this.idleMs)), this.idleMs);
    });
    try {
      const result = await Promise.race([interrupted, idle, callback()]);
      // An ORM starts a query some promises after it is awaited.
      await new Promise((resolve) => process.nextTick(resolve));
      if (this.#underWay.size > 0) throw missingAwait("so nothing was committed");
      this.#state = "committing";
      return result;
    } catch (error) {
      this.#state = "closed";
      await Promise.race([interrupted, Promise.all(this.#underWay)]);
      throw error;
    } finally {
      clearTimeout(this.#idle);
    }
  }

  /** The same value, with every promise that comes from its methods counted as a query. */
  watch<T>(value: T, depth = PROPERTY_DEPTH, owner?: object): T {
    if (!(typeof value === "function" || (isObject(value) && !Object.isFrozen(value)))) return value;
    const watched = new Proxy(value, {
      apply: (_, __, args) => this.#call(value, owner, args),
      get: (_, key) => {
        const property: unknown = Reflect.get(value, key);
        const isMethod = typeof property === "function" && key !== "constructor";
        return isMethod || (depth > 0 && isObject(property))
          ? this.watch(property, isMethod ? 0 : depth - 1, value)
          : property;
      },
    });
    this.#originals.set(watched, value);
    return watched;
  }

  #call(method: unknown, owner: object | undefined, args: unknown[]): unknown {
    if (this.#state !== "open" || typeof method !== "function") {
      if (this.#state === "committing")
        this.onLateQuery(
          missingAwait("and that transaction has ended without it. After the fix, use replay with --redo"),
        );
      this.#state = "closed";
      return NO_ANSWER;
    }
    const result: unknown = Reflect.apply(
      method,
      owner,
      args.map((arg) => this.#originals.get(Object(arg)) ?? arg),
    );
    if (result instanceof Promise) return this.#count(result);
    const isPlainData = isObject(result) && result.constructor === Object && !("then" in result);
    return isPlainData ? result : this.watch(result, 0);
  }

  #count(query: Promise<unknown>): Promise<unknown> {
    const end = (): void => {
      this.#underWay.delete(ended);
      if (this.#state === "open") this.#idle?.refresh();
    };
    const ended = query.then(end, end);
    this.#underWay.add(ended);
    return query.catch((error: unknown) => (this.#state === "open" ? Promise.reject(error) : NO_ANSWER));
  }
}

function missingAwait(consequence: string): InboxError {
  return new InboxError(
    "missing_await",
    `An await is missing in a transaction, as in forEach(async …): use for…of. Its callback returned before one of its queries, ${consequence}.`,
  );
}

function idleError(ms: number): InboxError {
  return new InboxError(
    "transaction_idle",
    `A transaction sent no query for ${ms} ms, and was rolled back. If its callback queries through a pool or an ORM's outer client, ` +
      "it can wait for ever for a connection: use the one that it is given. Make slow calls in a step before it.",
  );
}
