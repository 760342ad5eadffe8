import { doChore } from "../queue/chore.js";
import type { Services } from "../app/services.js";
import { doSlowParts, migrate, readSchemaState, schemaProblem } from "../schema/migrate.sql.js";

export { dropSchema, migrate, migrationSql, readSchemaState, schemaProblem } from "../schema/migrate.sql.js";
export { serverFacts } from "../health/status.sql.js";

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

/** Does the slow parts of the migrations, unless another process is doing them. Resolves to whether none is left. */
export async function finishUpgrade(services: Services): Promise<boolean> {
  const { db } = services;
  const { slowPartsLeft } = await readSchemaState(db);
  if (slowPartsLeft.length === 0) return true;
  await doChore(services, { name: "index build", everyMs: 0 }, async () => {
    await doSlowParts(db, slowPartsLeft);
    return slowPartsLeft.length;
  });
  return (await readSchemaState(db)).slowPartsLeft.length === 0;
}
