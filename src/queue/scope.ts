import { AsyncLocalStorage } from "node:async_hooks";
import type { Execute } from "../util/transaction.js";
import { PRIORITY } from "./run.js";

/** Where the calling code is: in which handler, if any, and in which of its transactions. */
interface Scope {
  lane?: string;
  /** Its reads and refreshes have it too. */
  priority: number;
  transaction?: { open: boolean; read: Execute };
}

export const scope = new AsyncLocalStorage<Scope>();

export function openTransaction(): Scope["transaction"] {
  const transaction = scope.getStore()?.transaction;
  return transaction?.open ? transaction : undefined;
}

export function currentPriority(): number {
  return scope.getStore()?.priority ?? PRIORITY.usual;
}
