import { hash } from "node:crypto";
import { inspect, types } from "node:util";

const MAX_ERROR_LENGTH = 4000;

/** PostgreSQL refuses NUL and lone surrogates, and a string parsed from JSON may hold both. */
export function storable(text: string): string {
  return text.toWellFormed().replaceAll("\0", "\uFFFD");
}

/** JSON that PostgreSQL can take apart. */
export function storableJson(value: unknown): string {
  // JSON.stringify escapes exactly these two. Matching escaped backslashes as well keeps them from posing as one.
  return JSON.stringify(value).replace(/\\(?:\\|u0000|ud[89a-f]..)/g, (found) => (found === "\\\\" ? found : "\uFFFD"));
}

/** 128 bits of SHA-256 in hex, which PostgreSQL reads as a `uuid`. */
export function digest(...parts: (string | number | boolean | null)[]): string {
  return hash("sha256", JSON.stringify(parts)).slice(0, 32);
}

/** A digest with the dashes that PostgreSQL prints. */
export function asUuid(hex: string): string {
  return hex.replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

export function maskSecrets(text: string): string {
  return text
    .replace(/(whsec_|\b[sr]k_(?:org_)?(?:live|test)_|_secret_)[\w*+/=-]+/g, "$1***")
    .replace(/(:\/\/[^\s:/@]*:)[^\s/]+@/g, "$1***@");
}

/** Under Jest, Node's own errors are not instances of the `Error` that this code sees. */
export function isError(value: unknown): value is Error {
  return types.isNativeError(value) || value instanceof Error;
}

/** One line about a thrown value and its causes, fit to store and to log. */
export function describeError(error: unknown): string {
  const causes: string[] = [];
  for (let next = error; causes.length < 4;) {
    if (!isError(next)) {
      causes.push(typeof next === "string" ? next : inspect(next, { breakLength: Infinity }));
      break;
    }
    causes.push(next.message || next.name);
    next =
      "errors" in next && Array.isArray(next.errors) && next.name === "AggregateError" ? next.errors[0] : next.cause;
    if (next === undefined) break;
  }
  return storable(maskSecrets(causes.join(": ").slice(0, MAX_ERROR_LENGTH)));
}

export function stackOf(error: unknown): string | undefined {
  if (!isError(error) || typeof error.stack !== "string") return undefined;
  return storable(maskSecrets(error.stack.slice(0, MAX_ERROR_LENGTH)));
}

/** `plural(2, "run")` is "2 runs". */
export function plural(count: number, noun: string, nouns = `${noun}s`): string {
  return `${count.toLocaleString("en-US")} ${count === 1 ? noun : nouns}`;
}

/** One line that cannot move the cursor, change colours or reverse the text around it in a terminal. */
export function printable(text: string): string {
  return text
    .replace(/\s+/g, (gap) => (/[\r\n\t]/.test(gap) ? " " : gap))
    .replace(/[\p{Cc}\p{Bidi_Control}]/gu, "\uFFFD");
}
