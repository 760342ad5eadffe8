import type Stripe from "stripe";
import type { Kind } from "../../../stripe/kinds.js";
import { BEFORE_BASIL } from "../../../stripe/versions.js";
import { InboxError } from "../../../util/errors.js";
import { textAt, type JsonObject } from "../../../util/json.js";
import type { Change, FakeAccount } from "../account.js";
import type { FakeObject } from "../render.js";
import { whole } from "./whole.js";

export interface MerchantOptions {
  /** The connected account where it all happens. */
  account?: string;
  /**
   * As before API version 2025-03-31: a sign-up is `incomplete` until it is paid, and a released hold makes a Refund.
   * Default: whether the installed SDK is that old.
   */
  beforeBasil?: boolean;
  /** Decides for each event whether Stripe raises it at all. */
  raises?: (type: string) => boolean;
}

/** False is for an event that does not come this time. */
type EventType = Stripe.Event["type"] | false;

/** How a merchant's acts read and write the fake's objects. */
export class Records {
  readonly beforeBasil: boolean;
  /** What each customer owes. A credit is negative. */
  readonly balances = new Map<string, number>();

  constructor(
    private readonly stripe: FakeAccount,
    private readonly options: MerchantOptions,
  ) {
    this.beforeBasil = options.beforeBasil ?? BEFORE_BASIL;
  }

  readonly now = (): number => this.stripe.now();
  readonly newId = (prefix: string): string => this.stripe.newId(prefix);
  readonly get = (id: string): FakeObject => this.stripe.get(id, this.options);

  /** An id from the application's own test data is one that the fake may not have. */
  readonly find = (id: unknown): FakeObject | undefined =>
    typeof id === "string" && this.stripe.has(id, this.options) ? this.get(id) : undefined;

  readonly create = (kind: Kind, fields: JsonObject, event: EventType = false): FakeObject =>
    this.stripe.create(kind, whole(kind, fields), this.#raising(event));

  readonly update = (id: string, fields: JsonObject, event: EventType = false, ...more: EventType[]): void => {
    this.stripe.update(id, fields, this.#raising(event));
    for (const type of more) if (type) this.stripe.update(id, {}, this.#raising(type));
  };

  readonly announce = (object: JsonObject, event: EventType): void =>
    this.stripe.announce(object, this.#raising(event));

  contactOf(customer: unknown): { email: string | null; name: string | null } {
    const known = this.find(customer);
    return { email: textAt(known, "email"), name: textAt(known, "name") };
  }

  #raising(event: EventType): Change {
    const { account, raises = () => true } = this.options;
    return { account, event: event && raises(event) && event };
  }
}

/** For an act that could not happen at Stripe. */
export function refuse(why: string): never {
  throw new InboxError("invalid_option", `The fake Stripe refuses: ${why}`);
}
