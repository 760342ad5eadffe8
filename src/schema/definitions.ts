import { CLAIM_FUNCTIONS } from "../queue/claim.sql.js";
import { CREDENTIAL_FUNCTIONS } from "../app/credentials.sql.js";
import { EVENT_FUNCTIONS } from "../receive/store.sql.js";
import { QUEUE_FUNCTIONS } from "../queue/choose.sql.js";
import { READ_TURN_FUNCTIONS } from "../app/read-turns.sql.js";
import { RENAME_FUNCTIONS } from "../deploys/renames.sql.js";
import { RETENTION_FUNCTIONS } from "../walks/prune.sql.js";
import { ROUTE_FUNCTIONS } from "../routing/routes.sql.js";
import { SETTLE_FUNCTIONS } from "../queue/settle.sql.js";
import { STEP_FUNCTIONS } from "../steps/steps.sql.js";
import { VIEWS } from "./views.sql.js";
import { WAIT_FUNCTIONS } from "../queue/wake.sql.js";
import { COPY_FUNCTIONS } from "../copy/write.sql.js";

/**
 * Raise it with any change to a released function or view. They are replaced when it rises, and never downgraded, so
 * older code goes on calling them: keep each one's arguments and meaning, or add a new function beside it.
 */
export const REVISION = 1;

/** The functions, which live beside their callers, and the views. */
export const DEFINITIONS = [
  ROUTE_FUNCTIONS,
  CREDENTIAL_FUNCTIONS,
  WAIT_FUNCTIONS,
  EVENT_FUNCTIONS,
  SETTLE_FUNCTIONS,
  QUEUE_FUNCTIONS,
  CLAIM_FUNCTIONS,
  READ_TURN_FUNCTIONS,
  STEP_FUNCTIONS,
  RENAME_FUNCTIONS,
  RETENTION_FUNCTIONS,
  COPY_FUNCTIONS,
  VIEWS,
].join("");
