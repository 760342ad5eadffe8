import { InboxError } from "../util/errors.js";
import { isObject, textAt, type JsonObject } from "../util/json.js";

/** What the answers of Resend and supabase-js hold. */
const ANSWER_FIELDS = new Set(["data", "error", "headers", "response", "status", "statusText", "count", "success"]);
const ID_FIELD = /^id$|_id$|Id$/;

/** `fetch`, Resend and supabase-js return their failures. This throws them. */
export function throwIfFailure(step: string, result: unknown): void {
  if (!isObject(result)) return;
  if (result.ok === false && typeof result.arrayBuffer === "function") {
    // A body that nobody reads keeps its connection.
    if (result.body instanceof ReadableStream) result.body.cancel().catch(() => {});
    // Its URL is not named, since that may hold a token.
    throw new InboxError("returned_failure", `"${step}" returned a Response with the status ${Number(result.status)}.`);
  }
  if (result.error && "data" in result && isEmpty(result.data) && !isRecord(result))
    throw new InboxError("returned_failure", `"${step}" returned an error`, { cause: result.error });
}

/** Where there is an error, supabase-js gives `null`, `{ user: null }` or `{ users: [] }`. */
function isEmpty(data: unknown): boolean {
  const isNothing = (value: unknown): boolean => (Array.isArray(value) ? value.length === 0 : (value ?? null) === null);
  return isObject(data) ? Object.values(data).every(isNothing) : isNothing(data);
}

/** A row of the application's can have the columns `data` and `error` too. Then it has others. */
function isRecord(result: JsonObject): boolean {
  const others = Object.keys(result).filter((field) => !ANSWER_FIELDS.has(field));
  return textAt(result, "error", "message") ? others.some((field) => ID_FIELD.test(field)) : others.length > 0;
}
