import type pg from "pg";
import type { InboxOptions } from "../../app/options.js";
import { readEnvelope } from "../../events/envelope.js";
import { servicesOf } from "../../lifecycle/internals.js";
import { retryRuns } from "../../operate/retry.sql.js";
import type { RunSummary } from "../../operate/runs.sql.js";
import type { TestDatabase } from "../../operate/test-database.js";
import { CAME_AGAIN } from "../../payments/fate.js";
import { runsFor } from "../../routing/runs-for-event.js";
import { InboxError } from "../../util/errors.js";
import { at, isObject } from "../../util/json.js";
import { fakeStripe, type FakeStripe, type Scenario } from "../fake/fake-stripe.js";
import type { FakeEvent } from "../fake/render.js";
import type { FakeRequest } from "../fake/request.js";
import { post } from "../fake/webhooks.js";
import { formatFor, Harness, wrapHandlers, type Handlers } from "../harness.js";
import { withCrashes } from "./crashes.js";
import { arrivals, type CrashPoint, type Mishap, type Schedule } from "./schedules.js";

/** How far the fake's clock moves wherever the scenario lets time pass. */
const STAGE_MS = 10_000;

/** What all trials of a rehearsal share. */
export interface Script extends Pick<InboxOptions, "mirror" | "expand" | "findUser" | "givesAccess"> {
  handlers: Handlers;
  scenario: Scenario;
  seed: string | number;
  setup: (db: pg.Pool) => unknown;
  observe: (db: pg.Pool) => unknown;
  database: TestDatabase;
  stripePort?: number;
  /** The fake's clock starts here each time, so that times come out the same. */
  startMs: number;
  /** Stops the scenario after this many stages. */
  stages?: number;
}

export interface Trial {
  observed: unknown;
  runs: RunSummary[];
  /** Those that a handler takes, in the order they happened. */
  events: FakeEvent[];
  /** For each of them, how often a handler was called before the next one happened. */
  calls: number[];
  /** The Checkout Sessions that were still unpaid when they completed. */
  unpaidSessions: string[];
  /** Of all the scenario's events. */
  types: string[];
  /** How many of the events had happened each time the scenario let time pass. */
  stageEnds: number[];
  cutShort: boolean;
  points: CrashPoint[];
  /** The events that only lead to payment handlers, by their number. Reconciliation can stand in for those. */
  ofPayments: number[];
  /** The writes that Stripe carried out. */
  writes: FakeRequest[];
  /** Every event arrived once, and in order. */
  onlyCrashes: boolean;
}

export const isCompletion = ({ type }: FakeEvent): boolean => type.endsWith("checkout.session.completed");

/** Changes an event, and the fake behind it, just before its delivery. Null withholds it for good. */
type Rewrite = (event: FakeEvent, stripe: FakeStripe) => FakeEvent | null;

/** Plays the scenario on an empty inbox, with the schedule's mishaps. */
export async function playTrial(
  script: Script,
  schedule: Schedule,
  rewrite: Rewrite = (event) => event,
): Promise<Trial> {
  const { database, mirror, expand, findUser, givesAccess, seed } = script;
  await database.empty();
  await script.setup(database.pool);

  let now = script.startMs;
  const stripe = await fakeStripe({
    seed,
    port: script.stripePort,
    format: formatFor(script.handlers),
    now: () => now,
    readsPerSecond: Infinity,
  });
  const passed = new Map<string, CrashPoint>();
  const crashes = schedule.flatMap((mishap) => (mishap.kind === "crash" ? mishap.point : []));
  const calls: number[] = [];
  let isEnding = false;
  const counted = wrapHandlers(script.handlers, (_name, _context, handle) => {
    if (!isEnding) calls.push((calls.pop() ?? 0) + 1);
    return handle();
  });
  const harness = new Harness(database, stripe, {
    mirror,
    expand,
    findUser,
    givesAccess,
    handlers: withCrashes(counted, database, crashes, passed),
  });
  const events: FakeEvent[] = [];
  const stageEnds: number[] = [];
  const ofPayments: number[] = [];
  const unpaidSessions: string[] = [];

  async function receive(request: Request): Promise<Response> {
    const body = await request.text();
    const envelope = readEnvelope(body);
    const runs = envelope ? runsFor(servicesOf(harness.inbox).registry, envelope, body) : [];
    const event = runs.length > 0 && rewrite(JSON.parse(body), stripe);
    if (!event) return new Response();
    // When a handler writes depends on the schedule, so the events of its writes have no place in that.
    const scheduled = !stripe.cameFromWrite(event.id);
    if (scheduled && envelope?.account === null && runs.every(onlyFindsPayments)) ofPayments.push(events.length);
    if (scheduled) calls[events.push(event) - 1] = 0;
    const [id, owner] = [envelope?.objectId ?? "", { account: envelope?.account ?? undefined }];
    if (isCompletion(event) && stripe.has(id, owner) && stripe.get(id, owner).payment_status === "unpaid")
      unpaidSessions.push(id);
    for (const due of scheduled ? arrivals(events, schedule) : [event]) {
      await post(harness.inbox, due, stripe.options.secret);
      await harness.settle();
    }
    return new Response();
  }

  try {
    await harness.inbox.start();
    // Nobody gets a trial's alerts.
    servicesOf(harness.inbox).host.memory.dutiesStartedAt.set("health check", Date.now());
    await stripe.beforePast(new Date(script.startMs));
    stripe.endpoint = { fetch: receive };
    const cutShort = await new Promise<boolean>((resolve, reject) => {
      stripe.afterDelivery = () => {
        now += STAGE_MS;
        return stageEnds.push(events.length) === script.stages && new Promise(() => resolve(true));
      };
      stripe.play(script.scenario).then(() => resolve(false), reject);
    });
    isEnding = true;
    const has = (wanted: Mishap["kind"]): boolean => schedule.some(({ kind }) => kind === wanted);
    if (has("lost")) await harness.inbox.recover({ since: new Date(script.startMs) });
    if (has("unraised")) await harness.inbox.reconcile({ since: new Date(0), repair: true });
    stripe.afterDelivery = async () => {
      await harness.settle();
      // Whether a payment was skipped, and so must ask when its money comes again, depends on the schedule.
      for (const { id, state, error } of await harness.runs())
        if (state === "dead" && error?.startsWith(CAME_AGAIN))
          await retryRuns(servicesOf(harness.inbox).db, { runId: id });
      let postponed: RunSummary[] = [];
      do await harness.settle(postponed);
      while ((postponed = await harness.postponed()).length > 0);
    };
    await stripe.play(() => {});

    const observed = snapshotOf(await script.observe(database.pool));
    const types = [...new Set(stripe.events.map(({ type }) => type))];
    const writes = stripe.requests.filter(
      ({ method, replayed, status = 0 }) => method === "POST" && !replayed && status < 300,
    );
    const [runs, points] = [await harness.runs(), [...passed.values()]];
    const onlyCrashes = crashes.length === schedule.length;
    const course = { events, calls, stageEnds, ofPayments, unpaidSessions };
    return { observed, types, runs, cutShort, points, writes, onlyCrashes, ...course };
  } finally {
    await harness.inbox.stop({ timeoutMs: 100 });
    await stripe.close();
  }
}

function onlyFindsPayments({ task }: { task?: object }): boolean {
  const followers = at(task, "followers");
  return Array.isArray(followers) && followers.length > 0 && followers.every((one) => at(one, "type") === "payment");
}

/** A copy, since the next `setup` may reset the very list that was returned. */
function snapshotOf(observed: unknown): unknown {
  if (observed === undefined)
    throw new InboxError("invalid_option", "rehearse(): observe returned nothing to compare.");
  try {
    return structuredClone(withoutClasses(observed));
  } catch (cause) {
    throw new InboxError("invalid_option", "rehearse(): observe must return plain data, such as a query's rows.", {
      cause,
    });
  }
}

/** An ORM's decimals are objects with methods, which cannot be copied. */
function withoutClasses(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutClasses);
  if (typeof at(value, "toFixed") === "function") return String(value);
  if (!isObject(value) || value.constructor?.name !== "Object") return value;
  return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, withoutClasses(part)]));
}
