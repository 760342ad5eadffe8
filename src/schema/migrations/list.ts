import { firstTables } from "./001-first-tables.sql.js";
import { deploysAndPayments, deploysAndPaymentsIndexes } from "./002-deploys-and-payments.sql.js";

/** A change to tables and indexes. Once released, it never changes. */
export interface Migration {
  /** Code that does not know a breaking migration refuses the schema. It works on past a compatible one. */
  breaking: boolean;
  /** It may lock tables that deliveries need, so its time must not grow with their size. */
  sql: string;
  /** The slow part, which is done while the inbox works. No code may depend on it. */
  slow?: { indexes: SlowIndex[]; afterwards: string };
}

export interface SlowIndex {
  name: string;
  unique: boolean;
  on: string;
}

/** Forward only: version n is entry n - 1. */
export const MIGRATIONS: readonly Migration[] = [
  { breaking: true, sql: firstTables },
  { breaking: true, sql: deploysAndPayments, slow: deploysAndPaymentsIndexes },
];
