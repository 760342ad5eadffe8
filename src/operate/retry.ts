import type { Services } from "../app/services.js";
import { retryRuns, type RetryFilter } from "./retry.sql.js";

export type { RetryFilter } from "./retry.sql.js";

/** Tries failed runs again now. Resolves to how many. */
export function retry({ db }: Services, filter: RetryFilter): Promise<number> {
  return retryRuns(db, filter);
}
