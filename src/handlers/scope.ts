import { AsyncLocalStorage } from "node:async_hooks";
import type { Execute } from "../util/transaction.js";

/** Where the calling code is: in which handler, if any, and in which of its transactions. */
interface Scope {
  lane?: string;
  /** Somebody is waiting for it, so its reads and refreshes go first. */
  urgent: boolean;
  transaction?: { open: boolean; read: Execute };
}

export const scope = new AsyncLocalStorage<Scope>();

export function openTransaction(): Scope["transaction"] {
  const transaction = scope.getStore()?.transaction;
  return transaction?.open ? transaction : undefined;
}

export function inHurry(): boolean {
  return scope.getStore()?.urgent ?? false;
}
