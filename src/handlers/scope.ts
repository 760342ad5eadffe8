import { AsyncLocalStorage } from "node:async_hooks";
import type { Execute } from "../util/transaction.js";

/** Where in a handler the calling code is. */
interface Scope {
  lane: string;
  transaction?: { open: boolean; read: Execute };
}

export const scope = new AsyncLocalStorage<Scope>();

export function openTransaction(): Scope["transaction"] {
  const transaction = scope.getStore()?.transaction;
  return transaction?.open ? transaction : undefined;
}
