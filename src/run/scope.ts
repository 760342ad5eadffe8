import { AsyncLocalStorage } from "node:async_hooks";

/** Where in a handler the calling code is. */
export interface Scope {
  transaction?: { open: boolean };
}

export const scope = new AsyncLocalStorage<Scope>();

export function openTransaction(): Scope["transaction"] {
  const transaction = scope.getStore()?.transaction;
  return transaction?.open ? transaction : undefined;
}
