import type { JsonObject } from "../../util/json.js";

export interface FakeRequest {
  method: string;
  /** With its query. */
  path: string;
  account: string | null;
  /** A write's parameters. Null for a read. */
  body: JsonObject | null;
  /** Stripe's SDK makes up a new one for each write that is given none. */
  idempotencyKey: string | null;
  /** It got the answer that was kept for its key, and changed nothing. */
  replayed?: boolean;
  /** Set once it has been answered. */
  status?: number;
}

/** How to spoil one answer. A delayed answer holds the state from before its delay, as a slow response does. */
export interface Fault {
  status?: number;
  delayMs?: number;
  body?: object;
}

export interface Reply {
  status: number;
  text: string;
}
