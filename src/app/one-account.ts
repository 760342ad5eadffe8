import type { Database } from "../db/database.js";
import type { Reader } from "../stripe/reader.js";
import { within } from "../util/async.js";
import { InboxError } from "../util/errors.js";
import { at, textAt } from "../util/json.js";
import { digest } from "../util/text.js";
import { admitCredentials, findCredentials } from "./credentials.sql.js";
import type { Settings } from "./settings.js";

/** The first delivery may be waiting for the answer. */
const TIMEOUT_MS = 2000;

/**
 * Refuses the key of a second Stripe account. Two accounts on one schema would take each other's runs, and read each
 * other's objects with the wrong key. Stripe is asked once for each key.
 */
export async function assertOneAccount(db: Database, reader: Reader, { apiKey, secrets }: Settings): Promise<void> {
  if (!apiKey) return;
  const digests = [apiKey, ...secrets].map((credential) => digest("credential", credential).slice(0, 16));
  const known = await findCredentials(db, digests);
  const recorded = known.get(digests[0] ?? "") ?? null;
  if (recorded !== null && digests.every((one) => known.has(one))) return;

  const account = recorded ?? (await ownAccountOf(reader));
  const owner = await admitCredentials(db, digests, account);
  if (!owner) return;
  const thisKey = account ? `this API key is for ${account}` : "Stripe could not be asked whose this new API key is";
  throw new InboxError(
    "wrong_account",
    `The schema "${db.schema}" holds the inbox of ${owner}, and ${thisKey}. ` +
      `Give each Stripe account or sandbox its own, with the schema option.`,
  );
}

/**
 * The id of the account that the API key belongs to. Empty if Stripe does not tell, and null if it cannot be asked now.
 */
async function ownAccountOf(reader: Reader): Promise<string | null> {
  try {
    const read = { account: null, patienceMs: TIMEOUT_MS };
    return textAt(await within(TIMEOUT_MS, "Asking Stripe", reader.get("/v1/account", read)), "id") ?? "";
  } catch (error) {
    if (![400, 403, 404].includes(Number(at(error, "statusCode")))) return null;
    // A restricted key may not read its account, but the refusal names it. An organisation's key has none.
    return textAt(error, "message")?.match(/\bacct_\w+/)?.[0] ?? "";
  }
}
