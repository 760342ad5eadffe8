import { setTimeout as sleep } from "node:timers/promises";
import type { Services } from "../app/services.js";
import { handlerLoads } from "../health/runs.sql.js";
import { HOLD_MS } from "../queue/ahead.js";
import { InboxError } from "../util/errors.js";
import { suggest } from "../util/validate.js";
import { setPaused } from "./retry.sql.js";

/** A paused handler's runs are queued and not started, in every process. */
export async function pause({ db, registry, ready }: Services, handler: string, paused: boolean): Promise<void> {
  // A handler can be paused before its first deploy.
  if (registry.handlers.has(handler)) await ready();
  const known = (await handlerLoads(db)).map((load) => load.handler);
  if (!known.includes(handler))
    throw new InboxError("invalid_option", `There is no handler "${handler}". ${suggest(handler, known)}`);
  await setPaused(db, handler, paused);
  // After this time, no worker starts a run that it had claimed ahead.
  if (paused) await sleep(HOLD_MS + 5);
}
