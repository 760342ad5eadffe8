import type pg from "pg";
import type * as z from "zod";
import { isPostgresUrl } from "../db/url.js";
import { missingKey } from "../stripe/reader.js";
import { InboxError } from "../util/errors.js";
import { splitSecrets, unwrap } from "../util/secrets.js";
import { validate } from "../util/validate.js";
import { freezesAfterResponse, isCloudflareWorker } from "./host.js";
import { inboxOptions, type InboxOptions } from "./options.js";
import { withVariables } from "./variables.js";

/** The first that is set is used. */
const DATABASE_VARIABLES = ["STRIPE_INBOX_DATABASE_URL", "DATABASE_URL", "POSTGRES_URL", "SUPABASE_DB_URL"];
/** A Cloudflare Worker may have six connections open for one request. */
const RUNS_PER_REQUEST = 4;

/** The options, with the environment and the defaults filled in. */
export interface Settings extends Omit<z.output<typeof inboxOptions>, "secret"> {
  secrets: string[];
  serverless: boolean;
  mode: "live" | "test";
  /** These say what is missing. They are thrown on first use, since builds run without settings. */
  noDatabase: InboxError | undefined;
  noKey: InboxError | undefined;
}

/** Throws for what is malformed, and only notes what is missing. */
export function readSettings(options: InboxOptions, env = process.env, perRequest = false): Settings {
  const { secret, ...given } = validate("createInbox()", inboxOptions, withVariables(options, env));
  const apiKey = readKey(given.apiKey ?? env.STRIPE_SECRET_KEY);
  const database = readDatabase(given.database, env);

  const keyMode = apiKey?.match(/^[a-z]+_(?:org_)?(live|test)_/)?.[1];
  if (given.mode && keyMode && given.mode !== keyMode) {
    throw invalid(`mode is "${given.mode}", but the API key is a ${keyMode} key. Pass the right one as apiKey.`);
  }
  const chosenMode = given.mode ?? keyMode;
  const mode = chosenMode === "live" ? "live" : "test";

  const serverless = perRequest || (given.serverless ?? freezesAfterResponse(env));
  const noMode = chosenMode
    ? undefined
    : missing('The mode is not set. Set STRIPE_SECRET_KEY, or pass mode: "live" or "test" (STRIPE_INBOX_MODE).');
  return {
    ...given,
    secrets: readSecrets(secret ?? env.STRIPE_WEBHOOK_SECRET),
    dashboardUrl: given.dashboardUrl ?? (unwrap(env.STRIPE_INBOX_DASHBOARD_URL) || undefined),
    apiKey,
    database,
    mode,
    serverless,
    concurrency: perRequest ? Math.min(given.concurrency, RUNS_PER_REQUEST) : given.concurrency,
    noDatabase:
      isCloudflareWorker() && !perRequest ? notPerRequest() : database ? noMode : whyNotEmbedded(mode, serverless),
    noKey: apiKey ? undefined : whatNeedsAKey(given),
  };
}

function notPerRequest(): InboxError {
  return missing(
    "On Cloudflare Workers a connection cannot outlive its request. " +
      "Make the inbox in toWorkerHandler, from stripe-inbox/cloudflare.",
  );
}

function whyNotEmbedded(mode: Settings["mode"], serverless: boolean): InboxError | undefined {
  if (serverless) {
    return missing(
      "A serverless inbox needs PostgreSQL: set DATABASE_URL or the database option. " +
        "The embedded database would vanish with the instance.",
    );
  }
  if (mode === "test") return undefined;
  return missing(
    "A live inbox needs PostgreSQL: set DATABASE_URL or the database option. " +
      "The embedded database never calls fsync, so a power cut could lose payments.",
  );
}

function whatNeedsAKey({ handlers, mirror }: Pick<Settings, "handlers" | "mirror">): InboxError | undefined {
  const follower = Object.keys(handlers).find((name) => handlers[name]?.trigger !== "event");
  if (follower) return missingKey(`The handler "${follower}"`);
  return mirror.length > 0 ? missingKey("The mirror option") : undefined;
}

/** What keeps the inbox from receiving. */
export function missingToReceive({ secrets, noDatabase, noKey }: Settings): InboxError | undefined {
  if (secrets.length > 0) return noDatabase ?? noKey;
  return missing(
    "The signing secret is not set. Set STRIPE_WEBHOOK_SECRET, or the secret option, to the whsec_ value " +
      "that `stripe listen` prints or that Stripe's Dashboard shows for the endpoint.",
  );
}

function readSecrets(given: string | (string | undefined)[] | undefined): string[] {
  const secrets = splitSecrets(...[given].flat());
  if (secrets.some((secret) => /^(sk|rk|pk)_/.test(secret))) {
    throw invalid(
      "secret (STRIPE_WEBHOOK_SECRET) is an API key. " +
        "The signing secret belongs to the webhook endpoint and starts with whsec_.",
    );
  }
  if (secrets.some((secret) => /^(we|ed)_/.test(secret))) {
    throw invalid("secret (STRIPE_WEBHOOK_SECRET) is the id of an endpoint. Its signing secret starts with whsec_.");
  }
  return secrets;
}

function readKey(given = ""): string | undefined {
  const key = unwrap(given);
  if (/^(pk|whsec)_/.test(key)) {
    const what = key.startsWith("pk") ? "a publishable key" : "a signing secret";
    throw invalid(`apiKey (STRIPE_SECRET_KEY) is ${what}. It needs a secret or restricted key: sk_ or rk_.`);
  }
  return key || undefined;
}

export function readDatabase(
  given: string | pg.Pool | undefined,
  env: NodeJS.ProcessEnv,
): string | pg.Pool | undefined {
  if (typeof given === "object") return given;
  const variable = DATABASE_VARIABLES.find((name) => unwrap(env[name])) ?? "DATABASE_URL";
  const url = unwrap(given ?? env[variable]);
  if (url && !isPostgresUrl(url)) {
    throw invalid(`database (${variable}) is not a PostgreSQL URL. It must start with postgres:// or postgresql://.`);
  }
  return url || undefined;
}

function invalid(message: string): InboxError {
  return new InboxError("invalid_option", `createInbox(): ${message}`);
}

export function missing(message: string): InboxError {
  return new InboxError("missing_setting", message);
}
