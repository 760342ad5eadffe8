import type pg from "pg";
import * as z from "zod";
import type { InboxOptions } from "./app/options.js";
import { createServices } from "./app/services.js";
import { missingToReceive } from "./app/settings.js";
import { objectsOf } from "./copy/objects.js";
import { dashboardOptions, type Dashboard, type DashboardOptions } from "./dashboard/access.js";
import { readStatus, type Status } from "./health/status.js";
import { currentHost, settingsFor, withInternals } from "./lifecycle/internals.js";
import { Lifecycle } from "./lifecycle/lifecycle.js";
import { dismiss } from "./operate/dismiss.js";
import { erase, type Erasure } from "./operate/erase.js";
import { reconcile, type ReconcileOptions, type Reconciliation } from "./operate/reconcile.js";
import { retryRuns } from "./operate/retry.sql.js";
import { Syncer, type Synced, type SyncOptions } from "./operate/sync.js";
import { fromRequest, toResponse } from "./receive/fetch.js";
import type { Objects } from "./routing/objects.js";
import type { Subscriber } from "./routing/on-subscriber.js";
import { migrate } from "./schema/migrate.sql.js";
import type { Kind, ObjectOf } from "./stripe/kinds.js";
import { readSubscriber } from "./subscribers/read.js";
import { isObject } from "./util/json.js";
import { aFunction, optionsObject, validate } from "./util/validate.js";
import { recover } from "./walks/recovery.js";

export interface Inbox {
  /** The webhook endpoint. It is bound, so it can be passed as it is: `export const POST = inbox.fetch`. */
  fetch: (request: Request) => Promise<Response>;
  /** Checks the settings, migrates and starts the worker. If nobody calls it, the first delivery does the same. */
  start: () => Promise<void>;
  /**
   * Gives running handlers `timeoutMs` (8 s) to finish, releases the rest to other workers, and disconnects. Later
   * deliveries are stored for another process.
   */
  stop: (options?: { timeoutMs?: number }) => Promise<void>;
  /**
   * Runs handlers until nothing is running or due, for at most `timeoutMs` (30 s). Resolves to whether it got there.
   */
  drain: (options?: { timeoutMs?: number }) => Promise<{ drained: boolean }>;
  /**
   * For a success page: reads the object from Stripe now, and waits a bounded time for the handlers that follow it. The
   * id may be a visitor's input. An unknown or malformed one gives null.
   *
   * - If no worker takes the runs, it executes them. It does not wait for one that waits to retry or for its user, nor,
   *   inside a handler, for that handler's lane. A settled answer is repeated for 20 s.
   * - It throws if Stripe cannot be reached and there is no copy yet.
   * - After ten unknown ids, the inbox looks up one a second, and the others throw `rate_limited`. An id passes if its
   *   event has arrived, or is among Stripe's newest 100 for that kind.
   *
   * @example
   * const order = await inbox.sync("checkout.session", searchParams.get("session_id"));
   */
  sync: <K extends Kind>(kind: K, id: unknown, options?: SyncOptions) => Promise<Synced<ObjectOf[K]> | null>;
  /**
   * What a user has now, from the copy. It needs an `onSubscriber` handler, or `mirror: ["subscriber"]`. It throws
   * rather than say "nothing" while the inbox has not yet read the subscriptions that Stripe has.
   *
   * @example
   * const { subscription } = await inbox.subscriber(user.id);
   */
  subscriber: (userId: string | number, options?: { account?: string | null }) => Promise<Subscriber>;
  /**
   * Stores the events that Stripe has and the inbox lacks, as the worker does every 15 minutes. `since` reaches into
   * history, and so includes events that an older endpoint of yours has handled.
   */
  recover: (options?: { since?: Date }) => Promise<{ recovered: number }>;
  /**
   * Lists from Stripe what was paid, refunded or lost in a period, and says what became of each. It depends on no
   * event.
   *
   * @example
   * const { ok, totals, payments } = await inbox.reconcile({ since: new Date("2026-12-01") });
   */
  reconcile: (options?: ReconcileOptions) => Promise<Reconciliation>;
  /** How the inbox is doing, by the rules of the dashboard's overview. `ok` is false while there is a problem. */
  status: () => Promise<Status>;
  /**
   * Tries failed runs again now: those of an event, a payment or a run by its id, or with `dead` all that have given
   * up. Finished steps are not repeated. To a dead run that asks a question, this answers "do it".
   */
  retry: (what: string | { eventId?: string; dead?: boolean; handler?: string }) => Promise<{ retried: number }>;
  /**
   * Puts on record that a dead run, or a missing payment, needs nothing more. The id is an event's, a payment's or a
   * run's.
   */
  dismiss: (id: string, options: { reason: string; handler?: string }) => Promise<{ dismissed: number }>;
  /**
   * Removes all that the inbox holds about a customer id, a user id or an email address. It changes nothing at Stripe.
   *
   * - A once key stays finished, and its result becomes `undefined`. Nothing brings back an object from before.
   * - A later event or payment is new data. If the customer is deleted at Stripe, that is erased too, within a minute
   *   of the end of its runs.
   * - If a customer pays for several users, erasing one user leaves the others. The `cus_` id removes all.
   * - A thin event is found only if its kind of object has a copy.
   *
   * @example
   * const { subscriptions } = await inbox.erase(user.stripeCustomerId);
   */
  erase: (who: string | number) => Promise<Erasure>;
  /**
   * The dashboard, as a handler to mount under any path. With neither `authorize` nor
   * `STRIPE_INBOX_DASHBOARD_PASSWORD`, it is off.
   *
   * @example
   * const dashboard = inbox.dashboard({ authorize: async (request) => isAdmin(request) });
   */
  dashboard: (options?: DashboardOptions) => (request: Request) => Promise<Response>;
  /** The local copy of Stripe's objects. */
  readonly objects: Objects;
  /**
   * The inbox's connections. It is how an application reaches its own tables in the embedded database. On it, a
   * connection that breaks in a transaction fails the attempt, where `pg` alone would end the process.
   */
  readonly pool: pg.Pool;
}

const timeout = z.union([z.number(), z.literal(Infinity)], "expected milliseconds").optional();
const waitOptions = optionsObject({ timeoutMs: timeout });
const syncOptions = optionsObject({ timeoutMs: timeout, account: z.string().nullish() });
const reconcileOptions = optionsObject({
  since: z.date().optional(),
  until: z.date().optional(),
  repair: z.boolean().optional(),
  onPage: aFunction<ReconcileOptions["onPage"]>().optional(),
});
const retryOptions = optionsObject({
  eventId: z.string().min(1).optional(),
  dead: z.boolean().optional(),
  handler: z.string().optional(),
}).refine(({ eventId, dead }) => eventId ?? dead, "name an event, or pass dead: true");
const dismissOptions = optionsObject({ id: z.string(), reason: z.string(), handler: z.string().optional() });
const someone = z.union(
  [z.string().trim().min(1), z.number()],
  "expected a customer id, a user id or an email address",
);
const aUser = z.union([z.string().min(1), z.int(), z.bigint()], "expected a user's id");
const recoverOptions = optionsObject({ since: z.date().optional() });

/**
 * Makes an inbox. It does no I/O and accepts missing settings, so a build can import it without secrets.
 *
 * @example
 * export default createInbox({
 *   handlers: { dunning: on("invoice.payment_failed", async ({ event }) => remind(event.data.object)) },
 * });
 */
export function createInbox(options: InboxOptions = {}): Inbox {
  const host = currentHost();
  const services = createServices(settingsFor(options, host), host, migrate);
  const lifecycle = new Lifecycle(services);
  const syncer = new Syncer(services, lifecycle.worker);
  const inbox: Inbox = {
    fetch: async (request) => toResponse(await lifecycle.receive(fromRequest(request))),
    async start() {
      const problem = missingToReceive(services.settings);
      if (problem) throw problem;
      await lifecycle.start();
    },
    async stop(how) {
      // It can be passed as a listener, and then gets a signal's name, the exit code 0 or a framework's instance.
      const asListener = !how || typeof how === "string" || (isObject(how) && how.constructor?.name !== "Object");
      await lifecycle.stop(asListener ? undefined : validate("stop()", waitOptions, how).timeoutMs);
    },
    async drain(how = {}) {
      return { drained: await lifecycle.drain(validate("drain()", waitOptions, how).timeoutMs ?? 30_000) };
    },
    sync: async (kind, id, how = {}) => syncer.sync(kind, id, validate("sync()", syncOptions, how)),
    async subscriber(userId, how = {}) {
      const { account = null } = validate("subscriber()", optionsObject({ account: z.string().nullish() }), how);
      return readSubscriber(services, String(validate("subscriber()", aUser, userId)), account);
    },
    async recover(how = {}) {
      return { recovered: await recover(services, validate("recover()", recoverOptions, how).since) };
    },
    reconcile: async (how = {}) => reconcile(services, validate("reconcile()", reconcileOptions, how)),
    status: () => services.migrated().then(() => readStatus(services)),
    async retry(what) {
      const { dead: deadOnly, ...filter } = validate(
        "retry()",
        retryOptions,
        typeof what === "string" ? { eventId: what } : what,
      );
      await services.migrated();
      return { retried: await lifecycle.workOn(() => retryRuns(services.db, { ...filter, deadOnly })) };
    },
    async dismiss(id, how) {
      const asked = validate("dismiss()", dismissOptions, { id, ...how });
      await services.migrated();
      return { dismissed: await lifecycle.workOn(() => dismiss(services, asked)) };
    },
    async erase(who) {
      const text = String(validate("erase()", someone, who));
      await services.migrated();
      return erase(services, text, true);
    },
    dashboard(how = {}) {
      const checked = validate("dashboard()", dashboardOptions, how);
      let serve: Promise<Dashboard> | undefined;
      // Loaded on first use, since most processes never show it.
      const load = async (): Promise<Dashboard> =>
        (await import("./dashboard/app.js")).createDashboard(lifecycle, checked);
      return async (request, context?: unknown) => (await (serve ??= load()))(request, context);
    },
    objects: objectsOf(services, null),
    pool: services.db.pool,
  };
  return withInternals(inbox, lifecycle);
}
