import type { Services } from "../../app/services.js";
import { workerSeenAt } from "../../health/evidence.js";
import { serverFacts } from "../../health/status.sql.js";
import { readSchemaState, schemaProblem } from "../../schema/migrate.sql.js";
import { OLDEST_API_VERSION, OLDEST_SDK_MAJOR, SDK_MAJOR, SDK_VERSION } from "../../stripe/versions.js";
import { codeOf } from "../../util/errors.js";
import { describeError, plural } from "../../util/text.js";
import { relativeTime } from "../../util/time.js";
import { checkClock, finding, type Finding } from "./finding.js";

/** A worker shows itself every minute, and a cron route whenever it is called. */
const WORKER_SILENT_MS = { background: 3 * 60_000, serverless: 30 * 60_000 };

const DAILY_SCHEDULE_MS = 26 * 3600_000;

export function checkSettings({ settings, db }: Services): Finding[] {
  const { secrets, apiKey, noKey, onAlert, mode } = settings;
  const whereSecret =
    "Set STRIPE_WEBHOOK_SECRET to the whsec_ value of the endpoint, or to the one that `stripe listen` prints.";
  const setKey = "Set STRIPE_SECRET_KEY. A restricted key with read access is enough.";
  return [
    checkSdk(settings.stripeConfig?.apiVersion ?? SDK_VERSION),
    secrets.length === 0
      ? finding("secret", "problem", "The signing secret is not set.", whereSecret)
      : secrets.every((secret) => /^whsec_\S+$/.test(secret))
        ? finding("secret", "ok", `${plural(secrets.length, "signing secret")} set.`)
        : finding("secret", "warning", "A signing secret does not look like one.", whereSecret),
    apiKey
      ? finding("mode", "ok", `The inbox and its key are in ${mode} mode.`)
      : finding(
          "key",
          noKey ? "problem" : "warning",
          noKey?.message ?? "There is no API key, so missed events are not recovered.",
          setKey,
        ),
    onAlert.length > 0
      ? finding("alerts", "ok", `They go to the log and to ${plural(onAlert.length, "function")}.`)
      : finding(
          "alerts",
          db.livemode ? "problem" : "warning",
          "They reach only the log.",
          "Set onAlert, for example to toSlack(url) from stripe-inbox/alerts.",
        ),
  ];
}

function checkSdk(apiVersion: string): Finding {
  const message = `stripe ${SDK_MAJOR} reads in API version ${apiVersion}.`;
  if (SDK_MAJOR >= OLDEST_SDK_MAJOR && apiVersion >= OLDEST_API_VERSION) return finding("sdk", "ok", message);
  const fix = `Use stripe ${OLDEST_SDK_MAJOR} or later, and no stripeConfig.apiVersion before ${OLDEST_API_VERSION}.`;
  return finding("sdk", "problem", message, fix);
}

export async function checkDatabase(services: Services): Promise<Finding[]> {
  const { db, settings } = services;
  if (settings.noDatabase) return [finding("database", "problem", "It is not set up.", settings.noDatabase.message)];
  try {
    await db.open();
    const { version, fsync, now } = await serverFacts(db);
    const server = db.embedded
      ? finding("database", "ok", "The embedded one, which is for test mode only.")
      : version < 14
        ? finding("database", "problem", `PostgreSQL ${version} is too old.`, "Upgrade to 14 or later.")
        : fsync === "off"
          ? finding(
              "database",
              db.livemode ? "problem" : "warning",
              "fsync is off, so a power cut loses stored events.",
              "Set fsync = on.",
            )
          : finding("database", "ok", `PostgreSQL ${version} answers.`);
    return [server, checkClock("the database", now), ...(await checkSchema(services))];
  } catch (error) {
    return [
      finding(
        "database",
        "problem",
        describeError(error),
        codeOf(error) === "database_tls"
          ? undefined
          : "Check DATABASE_URL, and that the server is up and reachable from here.",
      ),
    ];
  }
}

async function checkSchema({ db, settings }: Services): Promise<Finding[]> {
  const state = await readSchemaState(db);
  const problem = schemaProblem(db, state);
  if (problem) return [finding("schema", state.status === "newer" ? "problem" : "warning", problem.message)];

  const seen = await workerSeenAt(db);
  const alive =
    seen && Date.now() - seen.getTime() < WORKER_SILENT_MS[settings.serverless ? "serverless" : "background"];
  const daily = settings.serverless && seen && Date.now() - seen.getTime() < DAILY_SCHEDULE_MS;
  const startOne =
    "Call inbox.start(), or run `stripe-inbox serve` or `work`. On a serverless platform, schedule the cron route.";
  return [
    finding("schema", "ok", `"${db.schema}" is up to date.`),
    finding(
      "worker",
      alive ? "ok" : daily ? "warning" : "problem",
      seen ? `One was last seen ${relativeTime(seen)}.` : "None has ever run.",
      alive
        ? undefined
        : daily
          ? "Until the next delivery or schedule, retries wait. Call the cron route more often."
          : startOne,
    ),
  ];
}
