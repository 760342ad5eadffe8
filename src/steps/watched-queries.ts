import { InboxError } from "../util/errors.js";
import { isObject } from "../util/json.js";

/** Can be called and asked for anything, and never answers. An error would have no `catch`, and end the process. */
const NO_ANSWER: object = new Proxy(() => {}, { get: () => NO_ANSWER, apply: () => NO_ANSWER });

/** As deep as `tx.query.orders.findMany()`. */
const PROPERTY_DEPTH = 2;

/** An ORM's methods that begin a write. It is sent only when it is awaited. */
const WRITES = /^(insert|update|delete|upsert|create|merge|replace|execute|\$executeRaw)/;
/** The same for a query of postgres.js, which can also be a fragment that is never sent by itself. */
const WRITING_SQL = /^\s*(insert|update|delete|merge|with|call)\s/i;
/** These take a query for use in another, or for later. */
const USES_QUERY = /^(getSQL|toSQL|toOperationNode|compile|prepare|as)$/;

/** Where a watched value comes from. */
interface Source {
  /** How many levels of its properties are watched too. It is negative for what a method has returned. */
  depth?: number;
  /** For a method: its object, and its name. */
  owner?: object;
  name?: string;
  /** Stands for the chain of calls that is building a write. */
  write?: object;
}

/**
 * Knows which queries of a transaction's callback are under way, whichever driver or ORM makes them. Without that, a
 * forgotten `await` would commit the first half of the writes.
 */
export class WatchedQueries {
  readonly #underWay = new Set<Promise<void>>();
  readonly #unsent = new Set<object | undefined>();
  readonly #originals = new WeakMap<object, { value: object; write?: object }>();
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
      if (this.#underWay.size + this.#unsent.size > 0) throw missingAwait("so nothing was committed");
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
  watch<T>(value: T, source: Source = { depth: PROPERTY_DEPTH }): T {
    if (!(typeof value === "function" || (isObject(value) && !Object.isFrozen(value)))) return value;
    const { depth = 0, write } = source;
    const watched = new Proxy(value, {
      apply: (_, __, args) => this.#call(value, source, args),
      get: (_, key) => {
        const property: unknown = Reflect.get(value, key);
        if (typeof property === "function" && key !== "constructor")
          return this.watch(property, { owner: value, name: String(key), write, depth: Math.min(depth, 0) });
        return depth > 0 ? this.watch(property, { depth: depth - 1 }) : property;
      },
    });
    this.#originals.set(watched, { value, write });
    return watched;
  }

  #call(method: unknown, { owner, name = "", write, depth }: Source, args: unknown[]): unknown {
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
      args.map((arg) => this.#passOn(arg, name)),
    );
    // A query of postgres.js is a promise with a `then` of its own, which sends it.
    const isLazy = result instanceof Promise && result.then !== Promise.prototype.then;
    const isSent = result instanceof Promise && !isLazy;
    if (isSent || USES_QUERY.test(name)) this.#unsent.delete(write);
    if (isSent) return this.#count(result);
    if (!isObject(result) || (result.constructor === Object && !("then" in result))) return result;

    const begins = !write && (isLazy ? WRITING_SQL.test(String(args[0])) : depth === 0 && WRITES.test(name));
    if (begins) this.#unsent.add(result);
    return this.watch(result, { depth: -1, write: begins ? result : write });
  }

  /** The driver gets its own objects back. The callback of a nested transaction gets a watched one. */
  #passOn(arg: unknown, method: string): unknown {
    const original = this.#originals.get(Object(arg));
    this.#unsent.delete(original?.write);
    if (original) return original.value;
    return typeof arg === "function" && /transaction|savepoint/i.test(method)
      ? (nested: unknown) => arg(this.watch(nested))
      : arg;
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
    "An await is missing in a transaction, as in forEach(async …): use for…of. " +
      `Its callback returned before one of its queries had run, ${consequence}.`,
  );
}

function idleError(ms: number): InboxError {
  return new InboxError(
    "transaction_idle",
    `A transaction sent no query for ${ms} ms, and was rolled back. ` +
      "If its callback queries through a pool or an ORM's outer client, it can wait for ever for a connection: " +
      "use the one that it is given. Make slow calls in a step before it.",
  );
}
