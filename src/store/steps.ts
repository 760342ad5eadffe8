import { codeOf } from "../util/errors.js";
import type { Database } from "./database.js";
import type { HeldRun } from "./runs.js";

/** The SQLSTATE with which the fence refuses a displaced attempt. */
const NOT_HELD = "SI001";

/** Whether the error says that another attempt has taken the run over. */
export function isRunLost(error: unknown): boolean {
  return codeOf(error) === NOT_HELD || codeOf(error) === "run_lost";
}

/** A finished step is recorded under its name within the run, or under the hash of its once key. */
export type StepKey = { name: string; once: null } | { name: null; once: string };

export function reserveOnce(db: Database, run: HeldRun, key: string) {
  return db.one<{ status: "reserved" | "busy" | "finished"; result: string | null }>(
    "select * from stripe_inbox.reserve_once($1, $2, $3)",
    [run.id, run.token, key],
  );
}

/** It can be called again when the answer was lost. */
export async function finishStep(db: Database, run: HeldRun, key: StepKey, result: string | null): Promise<void> {
  await db.query(
    `select stripe_inbox.finish_step($1, $2, $3, $4, $5)
     where not exists (select from stripe_inbox._steps where run_id = $1 and name = $3)`,
    [run.id, run.token, key.name, key.once, result],
  );
}

export async function assertHeld(db: Database, run: HeldRun): Promise<void> {
  await db.query("select stripe_inbox.hold_run($1, $2)", [run.id, run.token]);
}
