/** An error answer, in Stripe's words. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly code?: string,
    readonly type = status >= 500 ? "api_error" : status === 402 ? "card_error" : "invalid_request_error",
  ) {
    super(message);
  }
}

export function unknownPath(method: string, path: string): Refusal {
  return new Refusal(
    404,
    `Unrecognized request URL (${method}: ${path}). The fake Stripe does not serve it: answer it from intercept.`,
  );
}
