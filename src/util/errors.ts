/** An error of the inbox's own. The message says what to do next; `code` is stable. */
export class InboxError extends Error {
  override readonly name = "InboxError";

  constructor(
    readonly code: string,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** The `code` of an inbox, Node, PostgreSQL or Stripe error. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Object && "code" in error && typeof error.code === "string" ? error.code : undefined;
}
