import { textAt } from "./json.js";

export type ErrorCode =
  | "account_revoked"
  | "attempt_ended"
  | "database_tls"
  | "duplicate_step"
  | "error_caught"
  | "event_not_stored"
  | "handler_timeout"
  | "invalid_delay"
  | "invalid_option"
  | "invalid_step_name"
  | "invalid_user"
  | "migration_blocked"
  | "missing_await"
  | "missing_setting"
  | "nested_step"
  | "not_an_inbox"
  | "not_fetchable"
  | "not_found"
  | "not_mirrored"
  | "subscribers_not_ready"
  | "outside_transaction"
  | "overloaded"
  | "rate_limited"
  | "rehearsal_failed"
  | "returned_failure"
  | "run_lost"
  | "schema_missing"
  | "schema_too_new"
  | "schema_too_old"
  | "timeout"
  | "transaction_ended"
  | "transaction_ended_early"
  | "transaction_idle"
  | "unexpected_answer"
  | "unreachable"
  | "usage"
  | "version_mismatch"
  | "wrong_account"
  | "wrong_database";

/** An error of the inbox's own. The message says what to do next; `code` is stable. */
export class InboxError extends Error {
  override readonly name = "InboxError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** A read would have to wait longer than its caller can. */
export class RateLimited extends InboxError {
  constructor(readonly waitMs: number) {
    super("rate_limited", "Reads from Stripe are waiting for its rate limit.");
  }
}

/** The `code` of an inbox, Node, PostgreSQL or Stripe error. */
export function codeOf(error: unknown): string | undefined {
  return textAt(error, "code") ?? undefined;
}

/** The SQLSTATE with which the fence refuses a displaced attempt. */
const NOT_HELD = "SI001";

/** Whether the error says that another attempt has taken the run over. */
export function isRunLost(error: unknown): boolean {
  return codeOf(error) === NOT_HELD || codeOf(error) === "run_lost";
}
