import type { Services } from "../services.js";
import { retryRuns, type RetryFilter } from "../store/repairs.js";

export type { RetryFilter } from "../store/repairs.js";

/** Tries failed runs again now. Resolves to how many. */
export function retry({ db }: Services, filter: RetryFilter): Promise<number> {
  return retryRuns(db, filter);
}
