import type Stripe from "stripe";
import type { Logger } from "../monitor/logger.js";
import type { Jsonified } from "../util/json.js";
import type { Transaction, Via } from "../util/transaction.js";

/** A name within the run, or `{ once: key }` for once ever, across events and handlers. */
export type StepName = string | { once: string };

export interface StepOptions {
  /** The handler can do without this step. If it fails, it gives `undefined`, and no retry of the run repeats it. */
  optional?: boolean;
}

type StepCallback<T> = (step: { idempotencyKey: string }) => T | PromiseLike<T>;

/** What is known of whoever an event or object is about. */
export interface UserClues {
  customerId: string | null;
  /** The `client_reference_id` of the Checkout Session that the object came from. */
  reference: string | null;
  /** The object's own, over that of its subscription or purchase, over that of their Checkout Session. */
  metadata: Record<string, string>;
  /** The ids of what is bought or subscribed to, so that an application on a shared account can say "not ours". */
  prices: string[];
  products: string[];
  /** In lower case. */
  email: string | null;
  /** The connected account, or null. */
  account: string | null;
}

/** The user's id; null for "not yet", which makes the run wait; or false for "not ours", which skips it. */
export type FoundUser = string | number | null | undefined | false;
export type FindUser = (clues: UserClues) => FoundUser | Promise<FoundUser>;
/** Where a user's id can be. `"customer"` is the `cus_` id itself. */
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
  /** A client for that account. It needs the API key. */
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
