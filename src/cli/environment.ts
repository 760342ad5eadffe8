import { existsSync } from "node:fs";
import { parse, populate } from "dotenv";
import * as z from "zod";
import type { InboxOptions } from "../app/options.js";
import type { Settings } from "../app/settings.js";
import { listIn, OPTION_VARIABLES } from "../app/variables.js";
import type { EventPattern } from "../events/patterns.js";
import { toSlack } from "../monitor/receivers/slack.js";
import { deliver } from "../relays/deliver.js";
import { forward } from "../relays/forward.js";
import { MESSAGE_TYPES } from "../relays/messages.js";
import { patternList } from "../routing/on.js";
import { readText } from "../util/files.js";
import { unwrap } from "../util/secrets.js";
import { suggest, validate } from "../util/validate.js";
import { printError } from "./output.js";

const address = z.url({ protocol: /^https?$/, error: "expected a URL that starts with http:// or https://" });
const list = z.string().transform(listIn);
const messageType = z
  .string()
  .transform((type) => type.replace(/^(inbox\.)?/, "inbox."))
  .pipe(z.enum(MESSAGE_TYPES));
/** Node's `fetch` waits no longer for an answer. */
const SECONDS = "expected seconds, from 1 to 300";

/** What only the command reads. With these, it needs no config file. */
const COMMAND_VARIABLES = {
  STRIPE_INBOX_DELIVER_TO: address,
  STRIPE_INBOX_DELIVER_TYPES: list.pipe(z.array(messageType).min(1)),
  STRIPE_INBOX_DELIVER_SECRET: z.string(),
  STRIPE_INBOX_DELIVER_RECEIPT: z.stringbool("expected true or false"),
  STRIPE_INBOX_FORWARD_TO: address,
  STRIPE_INBOX_FORWARD_TYPES: list.pipe(patternList).pipe(z.custom<EventPattern[]>()),
  STRIPE_INBOX_TIMEOUT_SECONDS: z.preprocess(
    (text) => Number(String(text).replace(/ ?s(ec(onds?)?)?$/, "")),
    z.number(SECONDS).min(1, SECONDS).max(300, SECONDS),
  ),
  STRIPE_INBOX_ALERT_URL: address,
  STRIPE_INBOX_TOKEN: z.string(),
};

const KNOWN = [
  ...Object.keys({ ...COMMAND_VARIABLES, ...OPTION_VARIABLES }),
  ...["DATABASE_URL", "DASHBOARD_URL", "DASHBOARD_PASSWORD"].map((name) => `STRIPE_INBOX_${name}`),
];

/** The environment wins over `.env.local`, and that over `.env`. */
export function loadEnv(): void {
  for (const file of [".env.local", ".env"].filter(existsSync)) populate(process.env, parse(readText(file)));
  // Kubernetes makes variables with PORT and SERVICE for a service that is named stripe-inbox.
  for (const name of Object.keys(process.env))
    if (name.startsWith("STRIPE_INBOX_") && !/_(PORT|SERVICE)(_|$)/.test(name) && !KNOWN.includes(name))
      printError(`${name} is no setting, and is ignored. ${suggest(name, KNOWN)}`);
}

type Variables = z.output<typeof variables>;
const variables = z.object(COMMAND_VARIABLES).partial();

export function readVariables(): Variables {
  const given = Object.keys(COMMAND_VARIABLES).map((name) => [name, unwrap(process.env[name]) || undefined]);
  return validate("The environment", variables, Object.fromEntries(given));
}

export function hasHandlersInVariables(): boolean {
  const { STRIPE_INBOX_DELIVER_TO, STRIPE_INBOX_FORWARD_TO } = readVariables();
  return Boolean(STRIPE_INBOX_DELIVER_TO ?? STRIPE_INBOX_FORWARD_TO);
}

/** The handlers and the alerts that the variables add to those of the config file, if there is one. */
export function addVariables({ handlers, onAlert, secrets }: Settings): InboxOptions {
  const env = readVariables();
  const [deliverTo, forwardTo] = [env.STRIPE_INBOX_DELIVER_TO, env.STRIPE_INBOX_FORWARD_TO];
  const [seconds, alertUrl] = [env.STRIPE_INBOX_TIMEOUT_SECONDS, env.STRIPE_INBOX_ALERT_URL];
  const [types, receipt] = [env.STRIPE_INBOX_DELIVER_TYPES, env.STRIPE_INBOX_DELIVER_RECEIPT];
  const common = {
    secret: env.STRIPE_INBOX_DELIVER_SECRET ?? secrets.join(),
    timeoutMs: seconds && Math.round(1000 * seconds),
  };
  return {
    handlers: {
      ...(deliverTo && deliver(deliverTo, { ...common, types, receipt })),
      ...handlers,
      ...(forwardTo && { forward: forward(forwardTo, { ...common, types: env.STRIPE_INBOX_FORWARD_TYPES }) }),
    },
    onAlert: alertUrl ? [...onAlert, toSlack(alertUrl)] : onAlert,
  };
}
