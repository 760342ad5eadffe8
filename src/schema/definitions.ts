import { CREDENTIAL_FUNCTIONS } from "../app/credentials.sql.js";
import { READ_TURN_FUNCTIONS } from "../app/read-turns.sql.js";
import { ACCOUNT_FUNCTIONS } from "../copy/accounts.sql.js";
import { COPY_FUNCTIONS } from "../copy/write.sql.js";
import { RENAME_FUNCTIONS } from "../deploys/renames.sql.js";
import { FAILURE_FUNCTIONS } from "../health/error-groups.sql.js";
import { MONEY_VIEWS } from "../payments/money-view.sql.js";
import { PAYMENT_FUNCTIONS } from "../payments/payments.sql.js";
import { RECORD_FUNCTIONS } from "../payments/record.sql.js";
import { CHOOSE_FUNCTIONS } from "../queue/choose.sql.js";
import { CLAIM_FUNCTIONS } from "../queue/claim.sql.js";
import { QUEUE_FUNCTIONS } from "../queue/queue.sql.js";
import { SETTLE_FUNCTIONS } from "../queue/settle.sql.js";
import { WAKE_FUNCTIONS } from "../queue/wake.sql.js";
import { EVENT_FUNCTIONS } from "../receive/store.sql.js";
import { ROUTE_FUNCTIONS } from "../routing/routes.sql.js";
import { STEP_FUNCTIONS } from "../steps/steps.sql.js";
import { SUBSCRIBER_FUNCTIONS } from "../subscribers/subscribers.sql.js";
import { RETENTION_FUNCTIONS } from "../walks/prune.sql.js";
import { QUIET_FUNCTIONS } from "../walks/quiet.sql.js";
import { VIEWS } from "./views.sql.js";

/**
 * Raise it with any change to a released function or view. They are replaced when it rises, and never downgraded, so
 * older code goes on calling them: keep each one's arguments and meaning, or add a new function beside it.
 */
export const REVISION = 2;

/** The functions, which live beside their callers, and the views. Each comes after those that it uses. */
export const DEFINITIONS = [
  QUEUE_FUNCTIONS,
  WAKE_FUNCTIONS,
  SETTLE_FUNCTIONS,
  CHOOSE_FUNCTIONS,
  CLAIM_FUNCTIONS,
  ROUTE_FUNCTIONS,
  CREDENTIAL_FUNCTIONS,
  READ_TURN_FUNCTIONS,
  EVENT_FUNCTIONS,
  STEP_FUNCTIONS,
  ACCOUNT_FUNCTIONS,
  QUIET_FUNCTIONS,
  COPY_FUNCTIONS,
  PAYMENT_FUNCTIONS,
  RECORD_FUNCTIONS,
  SUBSCRIBER_FUNCTIONS,
  RENAME_FUNCTIONS,
  RETENTION_FUNCTIONS,
  FAILURE_FUNCTIONS,
  VIEWS,
  MONEY_VIEWS,
].join("");
