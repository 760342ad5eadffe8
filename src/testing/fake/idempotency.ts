import { isDeepStrictEqual } from "node:util";
import { textAt } from "../../util/json.js";
import { Refusal } from "./refusal.js";
import type { FakeRequest, Reply } from "./request.js";

const KEPT_SECONDS = 24 * 3600;

/** Answers a repeated `Idempotency-Key` as Stripe's v1 does: with the first answer, even if that was an error. */
export class IdempotencyKeys {
  readonly #seen = new Map<string, { request: FakeRequest; reply: Reply; at: number }>();

  constructor(private readonly now: () => number) {}

  replyTo(request: FakeRequest, perform: () => Reply): Reply {
    const { method, account, idempotencyKey: key } = request;
    if (method !== "POST" || key === null) return perform();
    if (key.length > 255) throw new Refusal(400, "Invalid idempotency key: it can have at most 255 characters.");

    const first = this.#seen.get(`${account} ${key}`);
    if (!first || first.at < this.now() - KEPT_SECONDS) {
      const reply = perform();
      if (hasBegun(reply)) this.#seen.set(`${account} ${key}`, { request, reply, at: this.now() });
      return reply;
    }
    if (first.request.path !== request.path || !isDeepStrictEqual(first.request.body, request.body)) {
      const message =
        "Keys for idempotent requests can only be used with the same parameters they were first used with.";
      throw new Refusal(400, message, undefined, "idempotency_error");
    }
    if (first.request.status === undefined)
      throw new Refusal(
        409,
        "There is currently another in-progress request using this Idempotent Key.",
        "idempotency_key_in_use",
      );
    request.replayed = true;
    return first.reply;
  }
}

/** Stripe keeps nothing of a request that it refuses before it acts, such as one with a wrong parameter. */
function hasBegun({ status, text }: Reply): boolean {
  if (status !== 400) return ![401, 403, 404, 409, 429].includes(status);
  return !(textAt(JSON.parse(text), "error", "code") ?? "parameter_").startsWith("parameter_");
}
