import { isDeepStrictEqual } from "node:util";
import type pg from "pg";
import * as z from "zod";
import { inboxOptions, type InboxOptions } from "../../app/options.js";
import { openTestDatabase } from "../../operate/test-database.js";
import { GONE_BACK } from "../../payments/fate.js";
import { hasOtherTables } from "../../operate/test-database.sql.js";
import { InboxError } from "../../util/errors.js";
import { aFunction, optionsObject, validate } from "../../util/validate.js";
import type { Scenario } from "../fake/fake-stripe.js";
import { findScenario, type StoredScenario } from "../fake/find-scenario.js";
import type { ScenarioValues } from "../fake/values.js";
import { ownClients, type Handlers, type OwnClients } from "../harness.js";
import { Random } from "../random.js";
import { deathIn, explain, FIXES, RehearsalFailed, wrongWriteIn } from "./report.js";
import { crashSchedules, reversed, schedulesFor, shorten, type CrashPoint, type Schedule } from "./schedules.js";
import { playTrial, type Script, type Trial } from "./trial.js";
import { findUnpaidFulfilment } from "./unpaid.js";

export interface RehearseOptions extends OwnClients {
  handlers: Handlers;
  /** As in `createInbox`. */
  mirror?: InboxOptions["mirror"];
  expand?: InboxOptions["expand"];
  findUser?: InboxOptions["findUser"];
  givesAccess?: InboxOptions["givesAccess"];
  /**
   * A named one, a file that `stripe-inbox export` wrote,
   * or a function that drives the fake Stripe in the same way each time.
   */
  scenario: StoredScenario | Scenario;
  /** Your own price, reference and so on, for a named scenario. */
  values?: ScenarioValues;
  /** Steps whose repeat after a crash does no harm, by name or once key. A `*` at the end matches the rest. */
  mayRepeat?: readonly string[];
  /** Called before each trial: create your tables or, with `database`, empty them. Reset your spies too. */
  setup?: (db: pg.Pool) => unknown;
  /** Called after each trial. Return what must come out the same, as plain data in a fixed order. */
  observe: (db: pg.Pool) => unknown;
  /** Chooses the ids and the mixed trials. Default: 1. */
  seed?: string | number;
}

const rehearseOptions = optionsObject({
  handlers: inboxOptions.shape.handlers,
  mirror: inboxOptions.shape.mirror,
  expand: inboxOptions.shape.expand,
  findUser: inboxOptions.shape.findUser,
  givesAccess: inboxOptions.shape.givesAccess,
  ...ownClients,
  scenario: z.custom<StoredScenario | Scenario>(Boolean, "expected a scenario's name, an export or a function"),
  values: z.custom<ScenarioValues>().optional(),
  mayRepeat: z.array(z.string()).default([]),
  setup: aFunction<Script["setup"]>().default(() => () => {}),
  observe: aFunction<Script["observe"]>(),
  seed: z.union([z.string(), z.number()]).default(1),
});

/**
 * Plays a scenario against your handlers once cleanly, and then with duplicates, twins, late and lost events, and
 * crashes. It rejects with `code: "rehearsal_failed"` if `observe` gives anything else, a run ends dead, or Stripe
 * carries out a write twice, or not at all.
 *
 * @example
 * await rehearse({
 *   handlers,
 *   scenario: "subscription-lifecycle",
 *   setup: (db) => db.query("create table plans (id text primary key, status text)"),
 *   observe: async (db) => (await db.query("select * from plans order by id")).rows,
 * });
 */
export async function rehearse(options: RehearseOptions): Promise<{ trials: number; observed: unknown }> {
  const checked = validate("rehearse()", rehearseOptions, options);
  const scenario = findScenario(checked.scenario, checked.values);
  const database = await openTestDatabase(checked.database);
  try {
    // A day back, so that the scenario's time stays in the past.
    const script = { ...checked, scenario, database, startMs: Date.now() - 86_400_000 };
    const clean = await playCleanly(script);
    const isExcused = ({ step }: CrashPoint): boolean =>
      checked.mayRepeat.some((name) => (name.endsWith("*") ? step?.startsWith(name.slice(0, -1)) : step === name));
    const points = clean.points.filter((point) => !isExcused(point));
    // A handler can read the copy, which changes without any call.
    const calls = checked.mirror?.length ? clean.calls.map((count) => count + 1) : clean.calls;
    const schedules = [...schedulesFor(calls, points, new Random(`trials ${script.seed}`))];
    if (clean.ofPayments.length > 0) schedules.push(clean.ofPayments.map((event) => ({ kind: "unraised", event })));
    const excused = crashSchedules(clean.points.filter(isExcused));

    await playBadly(script, clean, excused, goesWrong);
    await playBadly(script, clean, schedules, differs);
    return {
      trials: excused.length + schedules.length + (await playStages(script, clean, calls)),
      observed: clean.observed,
    };
  } finally {
    await database.close();
  }
}

async function playCleanly(script: Script): Promise<Trial> {
  const fail = (what: string, expected: unknown, trial: Trial, fix: string): never => {
    throw new RehearsalFailed({ schedule: [what], expected, trial, fix }, script.seed);
  };
  const clean = await playTrial(script, []);
  if (clean.events.length === 0)
    throw new InboxError(
      "invalid_option",
      `rehearse(): no handler takes any event of this scenario: ${clean.types.join(", ")}.`,
    );
  if (deathIn(clean)) fail("Every event arrives once, in order.", null, clean, FIXES.clean);

  const again = await playTrial(script, []);
  if (differs(again, clean)) fail("The clean run is played a second time.", clean.observed, again, FIXES.unsteady);

  const found = await findUnpaidFulfilment(script, clean);
  if (found)
    fail(
      "A Checkout Session completes unpaid, and is treated just like a paid one.",
      found.without.observed,
      found.unpaid,
      FIXES.unpaid,
    );
  return clean;
}

/**
 * Events of one second can go wrong in a way that a later event hides, so each stage with several calls of
 * handlers is also tried as the last. Resolves to how many.
 */
async function playStages(script: Script, { stageEnds, events }: Trial, calls: number[]): Promise<number> {
  let trials = 0;
  for (const [index, end] of stageEnds.entries()) {
    const first = stageEnds[index - 1] ?? 0;
    const called = calls.slice(first, end).reduce((sum, count) => sum + count, 0);
    if (end - first < 2 || called < 2 || end === events.length) continue;
    const shorter = { ...script, stages: index + 1 };
    const clean = await playTrial(shorter, []);
    if (deathIn(clean)) continue; // It was waiting for a later stage.
    await playBadly(shorter, clean, [reversed(first, end - 1)], differs);
    trials++;
  }
  return trials;
}

async function playBadly(script: Script, clean: Trial, schedules: Schedule[], isBad: typeof differs): Promise<void> {
  let failed: Trial | undefined;
  const fails = async (schedule: Schedule): Promise<boolean> => {
    const trial = await playTrial(script, schedule);
    if (isBad(trial, clean)) failed = trial;
    return failed === trial;
  };

  for (const schedule of schedules) {
    const shortest = (await fails(schedule)) && (await shorten(schedule, fails));
    if (!shortest || !failed) continue;
    throw new RehearsalFailed(
      explain(shortest, clean, failed, await hasOtherTables(script.database.pool)),
      script.seed,
    );
  }
}

/** Whatever `observe` returns. */
function goesWrong(trial: Trial, clean: Trial): boolean {
  return (deathIn(trial) ?? wrongWriteIn(trial, clean)) !== undefined;
}

function differs(trial: Trial, clean: Trial): boolean {
  // A payment that has gone back in full before its handler began is rightly skipped, so it leaves less to observe.
  const skipped = ({ runs }: Trial): number => runs.filter(({ error }) => error === GONE_BACK).length;
  return (
    goesWrong(trial, clean) || (skipped(trial) <= skipped(clean) && !isDeepStrictEqual(trial.observed, clean.observed))
  );
}
