import { within } from "../util/async.js";
import { at, textAt } from "../util/json.js";
import type { Reader } from "./reader.js";

/** The first delivery may be waiting for the answer. */
const TIMEOUT_MS = 2000;

/**
 * The id of the account that the API key belongs to. Empty if Stripe does not tell, and null if it cannot be asked now.
 */
export async function ownAccountOf(reader: Reader): Promise<string | null> {
  try {
    const read = { account: null, patienceMs: TIMEOUT_MS };
    return textAt(await within(TIMEOUT_MS, "Asking Stripe", reader.get("/v1/account", read)), "id") ?? "";
  } catch (error) {
    if (![400, 403, 404].includes(Number(at(error, "statusCode")))) return null;
    // A restricted key may not read its account, but the refusal names it. An organisation's key has none.
    return textAt(error, "message")?.match(/\bacct_\w+/)?.[0] ?? "";
  }
}
