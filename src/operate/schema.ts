import type { Services } from "../app/services.js";
import { migrate, readSchemaState, schemaProblem } from "../schema/migrate.sql.js";

/**
 * For a command or a page, which must never upgrade the schema: it may be run from a laptop that is ahead of what is
 * deployed. `mayCreate` lets it go on where there is no inbox yet.
 */
export async function assertSchemaUsable({ db, settings }: Services, { mayCreate = false } = {}): Promise<void> {
  if (settings.noDatabase) throw settings.noDatabase;
  await db.open();
  const state = await readSchemaState(db);
  const problem = schemaProblem(db, state);
  if (mayCreate && state.status === "missing") await migrate(db);
  else if (problem) throw problem;
}
