import type pg from "pg";
import { z } from "zod";
import type { Synced, SyncOptions } from "./copy/sync.js";
import { Core } from "./core.js";
import { dashboardOptions, type DashboardOptions } from "./dashboard/access.js";
import type { Objects } from "./handlers/objects.js";
import type { InboxOptions } from "./options.js";
import { fromRequest, toResponse } from "./receive/fetch.js";
import { recover } from "./recovery/sweep.js";
import { missingToReceive } from "./settings.js";
import type { Kind, ObjectOf } from "./stripe/kinds.js";
import { InboxError } from "./util/errors.js";
import { optionsObject, validate } from "./util/validate.js";

export interface Inbox {
  /** The webhook endpoint. It is bound, so it can be passed as it is: `export const POST = inbox.fetch`. */
  fetch: (request: Request) => Promise<Response>;
  /** Checks the settings, migrates and starts the worker. If nobody calls it, the first delivery does the same. */
  start: () => Promise<void>;
  /** Gives running handlers `timeoutMs` (8 s) to finish, releases the rest to other workers, and disconnects. */
  stop: (options?: { timeoutMs?: number }) => Promise<void>;
  /** Runs handlers until nothing is running or due, for at most `timeoutMs` (30 s). Resolves to whether it got there. */
  drain: (options?: { timeoutMs?: number }) => Promise<{ drained: boolean }>;
  /**
   * For a success page: reads the object from Stripe now, and waits a bounded time for the handlers that follow it.
   * The id may be a visitor's input. An unknown or malformed one gives null.
   *
   * @example
   * const order = await inbox.sync("checkout.session", searchParams.get("session_id"));
   */
  sync: <K extends Kind>(kind: K, id: unknown, options?: SyncOptions) => Promise<Synced<ObjectOf[K]> | null>;
  /** Stores the events that Stripe has and the inbox lacks, as the worker does every 15 minutes. `since` reaches into history. */
  recover: (options?: { since?: Date }) => Promise<{ recovered: number }>;
  /**
   * The dashboard, as a handler to mount under any path. With neither `authorize` nor `STRIPE_INBOX_DASHBOARD_PASSWORD`, it is off.
   *
   * @example
   * const dashboard = inbox.dashboard({ authorize: async (request) => isAdmin(request) });
   */
  dashboard: (options?: DashboardOptions) => (request: Request) => Promise<Response>;
  /** The local copy of Stripe's objects. */
  readonly objects: Objects;
  /** The inbox's connections. It is how an application reaches its own tables in the embedded database. */
  readonly pool: pg.Pool;
}

/** A registered symbol, because the command and a config file may load two copies of this package. */
const CORE = Symbol.for("stripe-inbox.core");

interface Slot {
  core: Core;
}

/**
 * Makes an inbox. It does no I/O and accepts missing settings, so a build can import it without secrets.
 *
 * @example
 * export default createInbox({
 *   handlers: { dunning: on("invoice.payment_failed", async ({ event }) => remind(event.data.object)) },
 * });
 */
export function createInbox(options: InboxOptions = {}): Inbox {
  const slot: Slot = { core: new Core(options) };
  const inbox: Inbox = {
    fetch: async (request) => toResponse(await slot.core.receive(fromRequest(request))),
    async start() {
      const problem = missingToReceive(slot.core.settings);
      if (problem) throw problem;
      await slot.core.start();
    },
    stop: ({ timeoutMs } = {}) => slot.core.stop(timeoutMs),
    drain: async ({ timeoutMs = 30_000 } = {}) => ({ drained: await slot.core.drain(timeoutMs) }),
    sync: (kind, id, how) => slot.core.onDemand.sync(kind, id, how),
    async recover(how = {}) {
      const { since } = validate("recover()", optionsObject({ since: z.date().optional() }), how);
      return { recovered: await recover(slot.core, slot.core.settings.leaseMs, since) };
    },
    dashboard(how = {}) {
      const checked = validate("dashboard()", dashboardOptions, how);
      // Loaded on first use, since most processes never show it.
      return async (request) => (await import("./dashboard/app.js")).serveDashboard(slot.core, checked, request);
    },
    get objects() {
      return slot.core.objects;
    },
    get pool() {
      return slot.core.db.pool;
    },
  };
  return Object.defineProperty(inbox, CORE, { value: slot });
}

export function isInbox(value: unknown): value is Inbox {
  return value instanceof Object && CORE in value;
}

/** The inside of an inbox, for the adapters and the command. */
export function coreOf(inbox: Inbox): Core {
  return slotOf(inbox).core;
}

/** Lets the command change the options of an inbox that has not been used yet. */
export function reconfigure(inbox: Inbox, changes: InboxOptions): void {
  const slot = slotOf(inbox);
  slot.core = new Core({ ...slot.core.options, ...changes }, slot.core.db.pool);
}

function slotOf(inbox: Inbox): Slot {
  if (!isInbox(inbox)) throw new InboxError("not_an_inbox", "Expected an inbox, as createInbox() returns it.");
  return Reflect.get(inbox, CORE);
}
