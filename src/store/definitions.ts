import { CLAIM_FUNCTIONS } from "./claims.js";
import { CREDENTIAL_FUNCTIONS } from "./credentials.js";
import { EVENT_FUNCTIONS } from "./events.js";
import { QUEUE_FUNCTIONS } from "./queues.js";
import { READ_TURN_FUNCTIONS } from "./read-turns.js";
import { RENAME_FUNCTIONS } from "./renames.js";
import { RETENTION_FUNCTIONS } from "./retention.js";
import { ROUTE_FUNCTIONS } from "./routes.js";
import { SETTLE_FUNCTIONS } from "./settle.js";
import { STEP_FUNCTIONS } from "./steps.js";
import { VIEWS } from "./views.js";
import { WAIT_FUNCTIONS } from "./waits.js";
import { COPY_FUNCTIONS } from "./write-copy.js";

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
