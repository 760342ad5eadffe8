import type { Kind, ObjectOf } from "../stripe/kinds.js";

export interface InAccount {
  /** A connected account. Default: the key's own or, in a handler, that of its object. */
  account?: string | null;
}

/** The local copy. Reading it costs no request to Stripe. */
export interface Objects {
  /** Null for an object that is deleted, or not in the copy. */
  get<K extends Kind>(kind: K, id: string, options?: InAccount): Promise<ObjectOf[K] | null>;
  /** Newest first, without the deleted ones. With `customer`, only that customer's, and none if it is null. */
  list<K extends Kind>(
    kind: K,
    options?: InAccount & { customer?: string | { id: string } | null },
  ): Promise<ObjectOf[K][]>;
}
