import type Stripe from "stripe";
import type { Logger } from "../monitor/logger.js";
import type { Jsonified } from "../util/json.js";
import type { Transaction, Via } from "../util/transaction.js";

/**
 * A name within the run, or `{ once: key }` for once ever, across events and handlers. A later step with that key gets
 * the first one's result. Start a key with a word and a colon, so that `replay --redo` can name it.
 */
export type StepName = string | { once: string };

export interface StepOptions {
  /**
   * The handler can do without this step. If it fails, it gives `undefined`, and no retry of the run repeats it. Its
   * error is logged and shown with the run, and nothing alerts. `replay --redo` tries it again. A failure does not
   * spend a once key: it is recorded as `once:<key>`. A timeout, a wait for the user, `skip`, `giveUp` and `retryLater`
   * still end the attempt.
   */
  optional?: boolean;
}

type StepCallback<T> = (step: { idempotencyKey: string }) => T | PromiseLike<T>;

/** What is known of whoever an event or object is about. */
export interface UserClues {
  customerId: string | null;
  /**
   * The `client_reference_id` of the Checkout Session that the object came from. Never that of another of the
   * customer's sessions. It needs the API key, and no Checkout handler.
   */
  reference: string | null;
  /** The object's own, over that of its subscription or purchase, over that of their Checkout Session. */
  metadata: Record<string, string>;
  /**
   * The ids of what is bought or subscribed to, so that an application on a shared account can say "not ours". Empty
   * for a PaymentIntent of your own.
   */
  prices: string[];
  products: string[];
  /** In lower case. */
  email: string | null;
  /** The connected account, or null. */
  account: string | null;
}

/**
 * The user's id; null for "not yet", which makes the run wait; or false for "not ours", which skips it when it calls
 * `user()`. Anything else fails the attempt with `invalid_user`, and so do `NaN`, `Infinity`, `""` and texts such as
 * `"undefined"`. `Number(null)` is 0, which is a valid id, so check for null before you convert.
 */
export type FoundUser = string | number | null | undefined | false;
/**
 * A run that waits for its user spends no attempt. It asks again at any news of the customer, and at least hourly.
 * While the customer has a subscription Checkout open, a new subscription is not asked about for up to a minute, so
 * that the `reference` is there.
 *
 * It is asked at each change of a subscription, except the end of one whose user is known. Another user moves the
 * subscription, and both get a run. `null` keeps its last user. `false` takes it from its last user.
 */
export type FindUser = (clues: UserClues) => FoundUser | Promise<FoundUser>;
/**
 * Where a user's id can be. `"customer"` is the `cus_` id itself. For an order, `metadata.` also looks on its
 * PaymentIntent, if nothing else names a user.
 */
export type UserPlace = "reference" | "customer" | "email" | `metadata.${string}` | `customer.metadata.${string}`;

/** What every handler gets. */
export interface RunContext {
  /** Counted from 1. */
  attempt: number;
  /** Aborted when the attempt times out, loses its run or is cut short by `stop()`. */
  signal: AbortSignal;
  log: Logger;
  /** False in test mode. */
  livemode: boolean;
  /** The connected account that the event or object belongs to, or null for the key's own. */
  account: string | null;
  /** A client for that account. It needs the API key. With an organisation's key, it needs `stripe` 19 or later. */
  stripe: Stripe;

  /**
   * Your own id for whoever this is about, as `findUser` gives it. While nobody is found, the run waits, and then
   * starts again from the top. A run keeps the user that it first got. With `optional`, it gives null where nobody is
   * named, as for a guest, and waits only for a Checkout Session that may be about to name somebody.
   */
  user: {
    (options?: { optional?: false }): Promise<string>;
    (options: { optional?: boolean }): Promise<string | null>;
  };

  /**
   * Writes that commit once, through any crash, retry or duplicate. A retry gets the stored result.
   *
   * - It cannot contain a step or another transaction. Your own `COMMIT` or `ROLLBACK` makes the run `dead`.
   * - A query that is under way when `fn` returns, or an ORM's write that is never sent, fails the attempt with
   *   `missing_await`. A query that starts after the commit is not sent, and makes the run `dead`.
   * - Its first query can be `SET TRANSACTION`, and `SET LOCAL ROLE` works. A serialization failure restarts the
   *   handler.
   * - It is rolled back if `fn` catches the error of `user()`, or sends no query for `leaseMs` (at least 5 s, and 14 s
   *   on the embedded database).
   * - Of a query's result, `rows` and `rowCount` are kept. A result that JSON cannot hold makes the run `dead`.
   *
   * @example
   * await transaction("record", (db) => db.query("insert into orders (id) values ($1)", [session.id]));
   */
  transaction: {
    <T>(name: StepName, fn: (db: Transaction) => T | Promise<T>): Promise<Jsonified<T>>;
    <Tx, T>(name: StepName, via: Via<Tx>, fn: (tx: Tx) => T | PromiseLike<T>): Promise<Jsonified<T>>;
  };

  /**
   * An outside effect. Once finished it is not repeated, but a crash just before that repeats it with the same key.
   *
   * - It fails with `returned_failure` if `fn` returns a `Response` that is not ok, or `{ data, error }` with an error
   *   and no data. `{ user: null }` and `{ users: [] }` are no data. A row that also has `id` or a column such as
   *   `order_id` is no failure, and nothing inside an array is checked. The same holds for a transaction.
   * - If the handler catches its error and returns, the attempt fails with `error_caught`. It may throw the error
   *   again, also as a `cause`, or call `skip`, `giveUp` or `retryLater`.
   * - If `fn` catches the error of `user()` or of an inner step, the run is `dead`.
   *
   * @example
   * await step("refund", ({ idempotencyKey }) => stripe.refunds.create({ charge }, { idempotencyKey }));
   */
  step: {
    <T>(name: StepName, fn: StepCallback<T>, options?: { optional?: false }): Promise<Jsonified<T>>;
    <T>(name: StepName, fn: StepCallback<T>, options?: StepOptions): Promise<Jsonified<T> | undefined>;
  };

  /** Ends the run as `skipped`: "not our customer". */
  skip: (reason: string) => never;
  /** Tries again after `ms`, with no alert until the retry budget ends: "our row is not there yet". */
  retryLater: (ms: number) => never;
  /** Ends the run as `dead`, which alerts. */
  giveUp: (reason: string) => never;
}
