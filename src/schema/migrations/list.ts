import { firstTables } from "./001-first-tables.sql.js";
import { deploysAndPayments } from "./002-deploys-and-payments.sql.js";
import { afterConversion, beforeConversion, conversion } from "./003-conversion.sql.js";
import { queueAndHistory } from "./003-queue-and-history.sql.js";

/** A change to tables and indexes. Once released, it never changes. Each so far is breaking. */
export interface Migration {
  sql: string;
  /** Done after the functions and views have been replaced. It must be safe to repeat. */
  afterwards?: string;
}

/** Forward only: version n is entry n - 1. */
export const MIGRATIONS: readonly Migration[] = [
  { sql: firstTables },
  { sql: deploysAndPayments },
  { sql: beforeConversion + queueAndHistory + conversion, afterwards: afterConversion },
];
