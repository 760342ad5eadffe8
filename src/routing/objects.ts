import type { Kind, ObjectOf } from "../stripe/kinds.js";

export interface InAccount {
  /** A connected account. Default: the key's own or, in a handler, that of its object. */
  account?: string | null;
}

/**
 * The local copy. Reading it costs no request to Stripe. Both methods throw for a kind that has no copy. Items and
 * lines are paged to the end, and a price has its `tiers` and `currency_options`. Links, such as an invoice's
 * `invoice_pdf` and a charge's `receipt_url`, can have expired.
 */
export interface Objects {
  /** Null for an object that is deleted, or not in the copy. */
  get<K extends Kind>(kind: K, id: string, options?: InAccount): Promise<ObjectOf[K] | null>;
  /**
   * Newest first, without the deleted ones. With `customer`, only that customer's, and none if it is null. `customer`
   * can be a `customer_account` id.
   */
  list<K extends Kind>(
    kind: K,
    options?: InAccount & { customer?: string | { id: string } | null },
  ): Promise<ObjectOf[K][]>;
}
