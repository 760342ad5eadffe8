import type * as z from "zod";
import { InboxError } from "../util/errors.js";
import { isLoopback } from "../util/http.js";
import { unwrap } from "../util/secrets.js";
import { validate } from "../util/validate.js";
import { inboxOptions, type InboxOptions, type StripeConfig } from "./options.js";

/** Each of these is the default of an option. */
export const OPTION_VARIABLES = {
  STRIPE_INBOX_MODE: ["mode", (text) => text.toLowerCase()],
  STRIPE_INBOX_SCHEMA: ["schema", String],
  STRIPE_INBOX_FIND_USER: ["findUser", listIn],
  STRIPE_INBOX_CONCURRENCY: ["concurrency", Number],
  STRIPE_INBOX_RETENTION_DAYS: ["retentionDays", Number],
} satisfies Record<string, [option: keyof InboxOptions, parse: (text: string) => unknown]>;

/** The options, with those that they lack taken from the environment. */
export function withVariables(options: InboxOptions, env: NodeJS.ProcessEnv): InboxOptions {
  const filled = { ...options };
  for (const [name, [option, parse]] of Object.entries(OPTION_VARIABLES)) {
    const text = unwrap(env[name]);
    const schema: z.ZodType = inboxOptions.shape[option];
    if (text && filled[option] === undefined) Reflect.set(filled, option, validate(name, schema, parse(text)));
  }
  const base = unwrap(env.STRIPE_API_BASE);
  if (base && !filled.stripeConfig?.host) filled.stripeConfig = { ...addressOfFake(base), ...filled.stripeConfig };
  return filled;
}

/** People write a list with commas or spaces, or as JSON. */
export function listIn(text: string): string[] {
  return text
    .replace(/^\[|\]$/g, "")
    .split(/[\s,]+/)
    .flatMap((item) => unwrap(item) || []);
}

/** Only this machine, so that no setting can send the API key elsewhere. */
function addressOfFake(base: string): StripeConfig {
  const whole = base.includes("://") ? base : `http://${base}`;
  const url = URL.canParse(whole) && new URL(whole);
  if (url && url.origin === "https://api.stripe.com") return {};
  if (!url || !isLoopback(url) || !/^https?:$/.test(url.protocol))
    throw new InboxError(
      "invalid_option",
      "STRIPE_API_BASE: expected the address of a fake Stripe on this machine, such as http://127.0.0.1:12111. " +
        "The API key is sent nowhere else.",
    );
  const protocol = url.protocol === "http:" ? "http" : "https";
  return { protocol, host: url.hostname.replace(/^\[|\]$/g, ""), port: url.port || (protocol === "http" ? 80 : 443) };
}
