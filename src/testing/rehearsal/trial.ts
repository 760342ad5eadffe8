import type pg from "pg";
import { readEnvelope } from "../../events/envelope.js";
import type { FindUser } from "../../handlers/context.js";
import { servicesOf } from "../../internals.js";
import type { RunSummary } from "../../operate/lookup.js";
import { backdateHandlers, type MemoryDatabase } from "../../operate/test-database.js";
import type { InboxOptions } from "../../options.js";
import type { Kind } from "../../stripe/kinds.js";
import { InboxError } from "../../util/errors.js";
import { fakeStripe, type FakeStripe, type Scenario } from "../fake/fake-stripe.js";
import type { FakeEvent } from "../fake/render.js";
import { post, twinOf } from "../fake/webhooks.js";
import { formatFor, Harness, type Handlers } from "../harness.js";
import { withCrashes } from "./crashes.js";
import type { CrashPoint, Schedule } from "./schedules.js";

/** How far the fake's clock moves wherever the scenario lets time pass. */
const STAGE_MS = 10_000;

/** What all trials of a rehearsal share. */
export interface Script {
  handlers: Handlers;
  mirror: Kind[];
  expand: InboxOptions["expand"];
  findUser?: FindUser;
  scenario: Scenario;
  seed: string | number;
  setup: (db: pg.Pool) => unknown;
  observe: (db: pg.Pool) => unknown;
  database: MemoryDatabase;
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
  /** Of all the scenario's events. */
  types: string[];
  /** How many of the events had happened each time the scenario let time pass. */
  stageEnds: number[];
  cutShort: boolean;
  points: CrashPoint[];
}

/** Changes an event, and the fake behind it, just before its delivery. Null withholds it for good. */
type Rewrite = (event: FakeEvent, stripe: FakeStripe) => FakeEvent | null;

/** Plays the scenario on an empty database, with the schedule's mishaps. */
export async function playTrial(
  script: Script,
  schedule: Schedule,
  rewrite: Rewrite = (event) => event,
): Promise<Trial> {
  const { database, mirror, expand, findUser, seed } = script;
  await database.empty();
  await script.setup(database.pool);

  let now = script.startMs;
  const stripe = await fakeStripe({
    seed,
    format: formatFor(script.handlers),
    now: () => now,
    readsPerSecond: Infinity,
  });
  const passed = new Map<string, CrashPoint>();
  const crashes = schedule.flatMap((mishap) => (mishap.kind === "crash" ? mishap.point : []));
  const harness = new Harness(database, stripe, {
    mirror,
    expand,
    findUser,
    handlers: withCrashes(script.handlers, database, crashes, passed),
  });
  const events: FakeEvent[] = [];
  const stageEnds: number[] = [];

  async function receive(request: Request): Promise<Response> {
    const body = await request.text();
    const envelope = readEnvelope(body);
    const taken = envelope && servicesOf(harness.inbox).registry.runsFor(envelope, body).length > 0;
    const event = taken && rewrite(JSON.parse(body), stripe);
    if (!event) return new Response();
    events.push(event);
    for (const due of arrivals(events, schedule)) {
      await post(harness.inbox, due, stripe.options.secret);
      await harness.settle();
    }
    return new Response();
  }

  try {
    await harness.inbox.start();
    await backdateHandlers(database.inboxPool, new Date(script.startMs));
    await servicesOf(harness.inbox).noteWorking();
    stripe.endpoint = { fetch: receive };
    const cutShort = await new Promise<boolean>((resolve, reject) => {
      stripe.afterDelivery = () => {
        now += STAGE_MS;
        return stageEnds.push(events.length) === script.stages && new Promise(() => resolve(true));
      };
      stripe.play(script.scenario).then(() => resolve(false), reject);
    });
    if (schedule.some(({ kind }) => kind === "lost")) await harness.inbox.recover({ since: new Date(script.startMs) });
    let postponed: RunSummary[] = [];
    do await harness.settle(postponed);
    while ((postponed = await harness.postponed()).length > 0);

    const observed = snapshotOf(await script.observe(database.pool));
    const types = [...new Set(stripe.events.map(({ type }) => type))];
    return { observed, types, runs: await harness.runs(), events, stageEnds, cutShort, points: [...passed.values()] };
  } finally {
    await harness.inbox.stop({ timeoutMs: 100 });
    await stripe.close();
  }
}

/** What reaches the inbox now that the last of these events has happened. Those that were held back come newest first. */
function arrivals(events: FakeEvent[], schedule: Schedule): FakeEvent[] {
  const latest = events.length - 1;
  return events
    .map((event, index) => {
      const own = schedule.filter((mishap) => mishap.kind !== "crash" && mishap.event === index);
      const turnOf = (kind: string): number | undefined =>
        own.flatMap((mishap) => (mishap.kind === kind && "after" in mishap ? mishap.after : []))[0];
      const has = (kind: string): boolean => own.some((mishap) => mishap.kind === kind);
      const first = !has("lost") && (turnOf("late") ?? index) === latest;
      const twin = first && has("twin") && event.object === "event";
      return [
        ...(first ? [event] : []),
        ...(twin ? [twinOf(event)] : []),
        ...(turnOf("duplicate") === latest ? [event] : []),
      ];
    })
    .reverse()
    .flat();
}

/** A copy, since the next `setup` may reset the very list that was returned. */
function snapshotOf(observed: unknown): unknown {
  if (observed === undefined)
    throw new InboxError("invalid_option", "rehearse(): observe returned nothing to compare.");
  try {
    return structuredClone(observed);
  } catch (cause) {
    throw new InboxError("invalid_option", "rehearse(): observe must return plain data, such as a query's rows.", {
      cause,
    });
  }
}
