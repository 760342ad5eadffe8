import type pg from "pg";
import type Stripe from "stripe";
import * as z from "zod";
import type { OnAlert } from "../monitor/alerts.js";
import type { Logger } from "../monitor/logger.js";
import type { FindUser, UserPlace } from "../routing/context.js";
import type { Handler } from "../routing/handler.js";
import type { GivesAccess } from "../routing/on-subscriber.js";
import { handlerName, NAME_RULE, retryOptions, type RetryOptions } from "../routing/options.js";
import { isKind, whyNotAKind, type Kind } from "../stripe/kinds.js";
import { at, isObject } from "../util/json.js";
import { isPool } from "../util/pg-pools.js";
import { aFunction, milliseconds, optionsObject } from "../util/validate.js";

export interface StripeConfig extends Partial<Stripe.StripeConfig> {}

export interface InboxOptions {
  /** The endpoint's signing secret, or several. Default: `STRIPE_WEBHOOK_SECRET`, comma-separated. */
  secret?: string | readonly (string | undefined)[];
  /** For reading from Stripe. Without it, events are still received and handled. Default: `STRIPE_SECRET_KEY`. */
  apiKey?: string;
  /**
   * Default: the key's mode, or `"test"` on the embedded database. Required with a database and no key. `NODE_ENV`
   * plays no part.
   */
  mode?: "live" | "test";
  /** Passed to `new Stripe`. Default: a timeout of 10 s, and two retries. */
  stripeConfig?: StripeConfig;
  /**
   * How often all processes together read from Stripe: in a sandbox in all, and live for each endpoint. Default: 12.
   */
  readsPerSecond?: number;
  /**
   * A PostgreSQL URL or a `pg.Pool`. Default: `STRIPE_INBOX_DATABASE_URL`, `DATABASE_URL`, `POSTGRES_URL` or
   * `SUPABASE_DB_URL`, else the embedded database, for test mode only.
   *
   * - `sslmode=prefer` is the same as `require`, and does not fall back to plain text. `sslrootcert` is `system` or a
   *   file.
   * - `channel_binding` defaults to `PGCHANNELBINDING`, else `disable`. `require` refuses a server without
   *   SCRAM-SHA-256-PLUS over TLS. A Cloudflare Worker cannot meet it, and must go through Hyperdrive.
   * - `schema=app` looks for your own tables in `app`, then in `public`. Behind a pooler, only inside `transaction`.
   * - `connection_limit` limits all of the inbox's connections together.
   * - A pool reads its URL by the rules of `pg`, which ignores `channel_binding`. The inbox never closes your pool.
   */
  database?: string | pg.Pool;
  /**
   * Separates applications, and preview deployments, that share a database. Default: `"stripe_inbox"`. A live and a
   * test inbox can share one. A second Stripe account's key is refused with `wrong_account`, which costs one read for
   * each new key. Previews that share a sandbox each recover all of its events.
   */
  schema?: string;
  /** Each key is the handler's stored name. When you rename one, give it the option `formerly`. */
  handlers?: Record<string, Handler>;
  /** Kinds of object to keep a copy of, beyond those that handlers follow, or `"subscriber"`. It needs the key. */
  mirror?: readonly (Kind | "subscriber")[];
  /**
   * By kind, the fields to expand in the copy and in what handlers get: `{ "checkout.session":
   * ["line_items.data.price.product"] }`. It applies to `current()` too. An expanded object is as it was when the outer
   * one was last read.
   */
  expand?: Partial<Record<Kind, readonly string[]>>;
  /**
   * Gives your own id for whoever an event or object is about: a function, or the places to look in, in order.
   * Default: `STRIPE_INBOX_FIND_USER`, else `["reference"]`.
   */
  findUser?: FindUser | readonly UserPlace[];
  /**
   * Whether a subscription counts for `onSubscriber`. Default: it is `trialing`, `active` or `past_due`, has no
   * `pause_collection`, and its first payment has not failed.
   */
  givesAccess?: GivesAccess;
  /** `false`: this process only receives, and another runs the handlers. Default: `true`. */
  worker?: boolean;
  /**
   * The platform freezes the process after each response. Default: detected on Vercel, Netlify, AWS, Google, Azure,
   * Cloudflare and Supabase.
   */
  serverless?: boolean;
  /** Runs at once in this process. Each may use a database connection. Default: 10. */
  concurrency?: number;
  /** How soon the runs of a dead process are taken over. Handlers may take longer than this. Default: 15000. */
  leaseMs?: number;
  retry?: RetryOptions;
  /** A larger body is answered 413. Default: 2 MiB. */
  maxBodyBytes?: number;
  /**
   * Called for what a person should know of. Alerts are logged either way. One that throws, or takes over 10 s, harms
   * nothing.
   *
   * A problem that lasts is sent by one process, until every function has taken it, and again each hour. Something that
   * has merely happened is sent at once, by each process that sees it, and never again. More of either are held for
   * five minutes, and sent as one with a `count`.
   */
  onAlert?: OnAlert | readonly OnAlert[];
  /** Where people reach the dashboard, for the links in alerts. Default: `STRIPE_INBOX_DASHBOARD_URL`. */
  dashboardUrl?: string;
  /** Events and their finished runs are pruned after this long. `Infinity` keeps them. Default: 90. */
  retentionDays?: number;
  /** A pino-shaped logger. Default: stderr. */
  logger?: Logger;
}

const hasMethods = (value: unknown, ...names: string[]): boolean =>
  names.every((name) => typeof Reflect.get(Object(value), name) === "function");

export function isUserPlace(place: unknown): place is UserPlace {
  return typeof place === "string" && /^(reference|customer|email|(customer\.)?metadata\.\S.*)$/.test(place);
}

/** The work of a former name can go to one handler only. */
function checkFormerNames(handlers: Record<string, Handler>, context: z.RefinementCtx): void {
  const owners = new Map(Object.keys(handlers).map((name) => [name, name]));
  for (const [name, handler] of Object.entries(handlers))
    for (const former of handler?.formerly ?? []) {
      const owner = owners.get(former) ?? name;
      if (owner !== name) context.addIssue(`"${name}" cannot be formerly "${former}": that name belongs to "${owner}"`);
      owners.set(former, owner);
    }
}

export const inboxOptions = optionsObject({
  secret: z.union([z.string(), z.array(z.string().optional())], "expected a string or a list of strings").optional(),
  apiKey: z.string().optional(),
  mode: z.enum(["live", "test"]).optional(),
  stripeConfig: z.custom<StripeConfig>(isObject, "expected an object").optional(),
  readsPerSecond: z.union([z.number().min(1), z.literal(Infinity)], "expected a number from 1").default(12),
  database: z.union([z.string(), z.custom<pg.Pool>(isPool)], "expected a PostgreSQL URL or a pg.Pool").optional(),
  schema: z
    .string()
    .regex(/^(?!pg_)[\w-]{1,63}$/, "expected up to 63 letters, digits, _ or -")
    .default("stripe_inbox"),
  handlers: z
    .record(
      handlerName,
      z.custom<Handler>(
        (value) => at(value, "trigger") !== undefined,
        "expected a handler, made by onPayment(), onSubscriber(), on() or the like",
      ),
      {
        error: (issue) => (issue.code === "invalid_key" ? NAME_RULE : undefined),
      },
    )
    .superRefine(checkFormerNames)
    .default({}),
  mirror: z
    .array(
      z.custom<Kind | "subscriber">((one) => one === "subscriber" || isKind(one), {
        error: ({ input }) => whyNotAKind(input),
      }),
    )
    .default([]),
  expand: z
    .record(
      z.string(),
      z.array(
        z
          .string()
          .regex(/^\w+(\.\w+){0,3}$/, "expected a path of up to four fields, such as line_items.data.price.product"),
      ),
    )
    .superRefine((expand, context) => {
      for (const kind of Object.keys(expand)) if (!isKind(kind)) context.addIssue(whyNotAKind(kind));
    })
    .default({}),
  findUser: z
    .custom<FindUser | readonly UserPlace[]>(
      (value) => typeof value === "function" || (Array.isArray(value) && value.length > 0 && value.every(isUserPlace)),
      "expected a function, or a list of places: " +
        '"reference", "metadata.<key>", "customer.metadata.<key>", "customer" or "email"',
    )
    .optional(),
  givesAccess: aFunction<GivesAccess>().optional(),
  worker: z.boolean().default(true),
  serverless: z.boolean().optional(),
  concurrency: z.int().positive().max(1000).default(10),
  leaseMs: milliseconds.min(100).default(15_000),
  retry: retryOptions.optional(),
  maxBodyBytes: z
    .int()
    .positive()
    .default(2 * 2 ** 20),
  onAlert: z.preprocess((value) => [value ?? []].flat(), z.array(aFunction<OnAlert>())).default([]),
  dashboardUrl: z.url({ protocol: /^https?$/ }).optional(),
  retentionDays: z
    .union([z.number().positive(), z.literal(Infinity)], "expected a positive number of days")
    .default(90),
  logger: z
    .custom<Logger>(
      (value) => hasMethods(value, "debug", "info", "warn", "error"),
      "expected a logger with debug, info, warn and error",
    )
    .optional(),
});
