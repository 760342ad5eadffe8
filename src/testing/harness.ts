import type pg from "pg";
import * as z from "zod";
import { inboxOptions, type InboxOptions } from "../app/options.js";
import { formatOf } from "../events/patterns.js";
import { createInbox, type Inbox } from "../inbox.js";
import { lifecycleOf, servicesOf } from "../lifecycle/internals.js";
import { makeRunsDue } from "../operate/retry.sql.js";
import { allRuns, type RunSummary } from "../operate/runs.sql.js";
import { backdate, type TestDatabase } from "../operate/test-database.js";
import { hasWork } from "../queue/claim.sql.js";
import { isDelay } from "../queue/retry.js";
import type { RunContext } from "../routing/context.js";
import type { Handler } from "../routing/handler.js";
import { isWorthShowing } from "../routing/worth-showing.js";
import { InboxError } from "../util/errors.js";
import { scheduleWalk } from "../walks/schedule.js";
import type { FakeStripe } from "./fake/fake-stripe.js";

const POSTPONED_MS = 86_400_000;
const SETTLE_MS = 30_000;

const silent = { debug() {}, info() {}, warn() {}, error() {} };

export type Handlers = Record<string, Handler>;
type InboxParts = Pick<
  InboxOptions,
  "handlers" | "mirror" | "expand" | "findUser" | "givesAccess" | "logger" | "onAlert"
>;

/** What lets a test run on the application's own clients. */
export interface OwnClients {
  /**
   * Your test database, already migrated, as a URL or a pool. The inbox's rows go in a schema that is dropped
   * afterwards, and your tables are left to you. Default: an empty database in memory.
   */
  database?: string | pg.Pool;
  /** The fake Stripe listens here, on 127.0.0.1, so that a Stripe client of your own can reach it. */
  stripePort?: number;
}

export interface TestInboxOptions extends InboxParts, OwnClients {}

export const ownClients = { database: inboxOptions.shape.database, stripePort: z.int().min(1).max(65535).optional() };

/** Gives each handler a new body, which can call the old one. */
export function wrapHandlers(
  handlers: Handlers,
  wrap: (name: string, context: RunContext, handle: () => unknown) => unknown,
): Handlers {
  const wrapped = Object.entries(handlers).map(([name, handler]) => {
    const handle = (context: RunContext): unknown =>
      wrap(name, context, () => Reflect.apply(handler.handle, undefined, [context]));
    return [name, { ...handler, handle }];
  });
  return Object.fromEntries(wrapped);
}

/** What a fake Stripe must deliver for all of these handlers to get their events. */
export function formatFor(handlers: Handlers): FakeStripe["format"] {
  const takesThin = (handler: Handler): boolean =>
    handler.trigger === "event" && handler.patterns.every((pattern) => formatOf(pattern) === "thin");
  return Object.values(handlers).some(takesThin) ? "both" : "snapshot";
}

/** A real inbox on a fake Stripe and a test database. It works only when told, one run at a time, and never waits. */
export class Harness {
  readonly inbox: Inbox;

  constructor(database: TestDatabase, stripe: FakeStripe, { handlers = {}, ...options }: InboxParts) {
    const patient = wrapHandlers(handlers, (_, context, handle) => {
      const { retryLater } = context;
      context.retryLater = (ms) => retryLater(isDelay(ms) ? POSTPONED_MS : ms);
      return handle();
    });
    for (const handler of Object.values(patient)) handler.retry = { maxAttempts: handler.retry?.maxAttempts };
    this.inbox = createInbox({
      ...options,
      ...stripe.options,
      handlers: patient,
      logger: options.logger ?? silent,
      ...database.options,
      worker: false,
      serverless: false,
      concurrency: 1,
      readsPerSecond: Infinity,
      retry: { delayMs: () => 0 },
    });
    stripe.beforePast = (since) => backdate(servicesOf(this.inbox), since);
  }

  /** The handlers' runs, oldest first, and any of the inbox's own that has not succeeded. */
  async runs(): Promise<RunSummary[]> {
    const runs = await allRuns(servicesOf(this.inbox).db);
    return runs.filter(isWorthShowing);
  }

  /** The runs that have called `retryLater`. */
  async postponed(): Promise<RunSummary[]> {
    return (await this.runs()).filter(
      ({ state, attempts, waitsFor }) => state === "pending" && attempts > 0 && !waitsFor,
    );
  }

  /** Works until every run has ended or been postponed. Those in `again` get another attempt after the rest. */
  async settle(again: RunSummary[] = []): Promise<void> {
    const { services, worker } = lifecycleOf(this.inbox);
    const { db, registry } = services;
    for (const ids of again.length > 0 ? [[], again.map(({ id }) => id)] : [[]])
      if ((await makeRunsDue(db, ids)) > 0) await this.#work(worker.withoutChores);
    // Apart from the runs, so that their order is the same each time.
    const walks = await scheduleWalk(services);
    if (walks.length > 0 && (await hasWork(db, { handlers: walks, routes: registry.executes }, 0)))
      for (const handlers of [walks, worker.withoutChores]) await this.#work(handlers);
  }

  /** No other process has this inbox, so it need not ask the database again and again whether work is left. */
  async #work(handlers: string[]): Promise<void> {
    const began = performance.now();
    await lifecycleOf(this.inbox).worker.workUntilQuiet(SETTLE_MS + 1000, handlers);
    if (performance.now() - began > SETTLE_MS)
      throw new InboxError("timeout", `A handler has not returned within ${SETTLE_MS / 1000} s.`);
  }
}
