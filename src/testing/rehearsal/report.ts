import { AssertionError } from "node:assert";
import { inspect, isDeepStrictEqual, stripVTControlCharacters } from "node:util";
import { InboxError } from "../../util/errors.js";
import { textAt } from "../../util/json.js";
import { plural } from "../../util/text.js";
import type { FakeEvent } from "../fake/render.js";
import type { Mishap, Schedule } from "./schedules.js";
import type { Trial } from "./trial.js";

export const FIXES = {
  clean: "Make the handler pass the scenario as it is. If it needs rows of yours, create them in setup.",
  unsteady: "Reset your spies and your tables in setup, and leave the time of day and random ids out of observe.",
  unsorted: "Only the order differs. Sort what observe returns, with ORDER BY or toSorted().",
  unpaid:
    'Use onPayment or onCheckoutPaid, which wait for the money. A bank debit completes "unpaid", and can still fail. ' +
    "If this effect is not fulfilment, leave it out of observe.",
  midStep:
    "A step can repeat. Move database writes into transaction(). " +
    "In another database than the inbox's, insert under a unique key, such as payment.id. " +
    "Give an outside service the idempotencyKey, and let your stand-in for it drop a repeated key. " +
    "If a repeat does no harm, list the step in mayRepeat.",
  elsewhere:
    "After a crash, a step can run again, and so does code outside one. " +
    "transaction() cannot reach a table in another database, so write there in step(), under a unique key: " +
    "payment.id, or the id that onMoneyBack gets. Ignore a duplicate. Overwrite a subscriber's row. " +
    "Give an outside service the idempotencyKey, and let your stand-in for it drop a repeated key. " +
    "If a repeat does no harm, list the step in mayRepeat.",
  stripeKey:
    "Make the write inside step(), and give Stripe the step's idempotency key: " +
    "step(name, ({ idempotencyKey }) => stripe.transfers.create(params, { idempotencyKey })). " +
    "If two events can lead to it, name the step with { once }. " +
    "Do not skip it because a row of yours is there: a crash can come between the two.",
  sameParameters:
    "A write that is repeated under one idempotency key must have the same parameters. " +
    "Work out times and random values in an earlier step, whose result is kept.",
  unraised:
    "Stripe can fail to raise an event. Reconciliation then runs the payment handler late, after later events. " +
    "Let it work from its own object and user(), in any order.",
  movements:
    "Money that goes back and comes again before the inbox looks makes no movement, so their number can differ. " +
    "Add up amount, or write share in place of the last one. Observe the result, and not each movement.",
  crash:
    "Code outside step() and transaction() runs again after a crash. " +
    "Put database writes in transaction(), and other effects in step(). " +
    "Leave serial ids out of observe: a rollback uses one up.",
  needsOrder:
    "The handler needs another event to have come first. " +
    "Call retryLater() while the row is missing, or create the row here too.",
  trustsOrder:
    "The handler trusts an event's snapshot, or the order of events. Take state from onChange or current(). " +
    "Where a row may not be there yet, create it or call retryLater().",
  repeat: "Two events can report one fact. Key the effect on the fact, with { once }.",
};

export interface Finding {
  /** What happened, in words. */
  schedule: string[];
  expected: unknown;
  trial: Trial;
  fix: string;
  /** In place of the difference in what was observed. */
  wrongWrite?: string;
}

/** What `rehearse` rejects with. */
export class RehearsalFailed extends InboxError {
  declare readonly schedule: string[];
  declare readonly difference: string;
  declare readonly fix: string;

  constructor(
    { schedule, expected, trial, fix, wrongWrite }: Finding,
    readonly seed: string | number,
  ) {
    const difference = wrongWrite ?? deathIn(trial) ?? differenceOf(expected, trial.observed);
    const steps = schedule.map((line) => `  - ${line}`).join("\n");
    super(
      "rehearsal_failed",
      `The rehearsal failed (seed ${inspect(seed)}).\n\nWhat happened:\n${steps}\n\n${difference}\n\n` +
        `Likely fix: ${fix}`,
    );
    // Not enumerable, or a test runner would print them a second time.
    Object.defineProperties(this, {
      schedule: { value: schedule },
      difference: { value: difference },
      fix: { value: fix },
    });
  }
}

export function deathIn({ runs }: Trial): string | undefined {
  const dead = runs.find(({ state, waitsFor }) => state === "dead" || waitsFor);
  return (
    dead &&
    `The run of "${dead.handler}" on ${dead.eventType ?? dead.objectId} ` +
      `${dead.waitsFor ? "waits for ever" : "ended dead"}: ${dead.error}`
  );
}

/** `hasTables` is whether the application keeps any table in the inbox's database. */
export function explain(schedule: Schedule, clean: Trial, trial: Trial, hasTables: boolean): Finding {
  const words = schedule.map((mishap) => describe(mishap, clean.events));
  if (clean.cutShort) words.push(`The scenario stops after event ${clean.events.length}.`);
  const wrongWrite = wrongWriteIn(trial, clean);
  const fix = wrongWrite ? FIXES.stripeKey : fixFor(schedule, clean, trial);
  return {
    schedule: words,
    expected: clean.observed,
    trial,
    wrongWrite,
    fix: !hasTables && [FIXES.crash, FIXES.midStep].includes(fix) ? FIXES.elsewhere : fix,
  };
}

/** It goes by the path, since a repeat can have other parameters, such as the time. */
export function wrongWriteIn(trial: Trial, clean: Trial): string | undefined {
  for (const { account, path } of [...trial.writes, ...clean.writes]) {
    const count = ({ writes }: Trial): number =>
      writes.filter((one) => one.account === account && one.path === path).length;
    const inCleanRun = `The clean run did it ${plural(count(clean), "time")}.`;
    if (count(trial) > Math.max(1, count(clean)))
      return `Stripe carried out POST ${path} ${count(trial)} times, each under another idempotency key. ${inCleanRun}`;
    // When events come late, a handler can rightly skip a state, and its write with it.
    if (count(trial) < count(clean) && trial.onlyCrashes && !deathIn(trial))
      return `A write was lost: Stripe carried out POST ${path} ${plural(count(trial), "time")}. ${inCleanRun}`;
  }
  return undefined;
}

function describe(mishap: Mishap, events: FakeEvent[]): string {
  const name = (index: number): string => {
    const status = textAt(events[index], "data", "object", "status");
    return `${events[index]?.type} (event ${index + 1}${status ? `, ${status}` : ""})`;
  };
  switch (mishap.kind) {
    case "late":
      return `${name(mishap.event)} arrives after ${name(mishap.after)}.`;
    case "duplicate":
      return `${name(mishap.event)} arrives again after ${name(mishap.after)}.`;
    case "twin":
      return `${name(mishap.event)} comes with a twin.`;
    case "lost":
      return `${name(mishap.event)} never arrives, and is recovered at the end.`;
    case "unraised":
      return `${name(mishap.event)} is never raised. Reconciliation finds its payment at the end.`;
    case "crash":
      return (
        `The process crashes in "${mishap.point.handler}", on ${mishap.point.subject}, ${mishap.point.moment}. ` +
        "The run is retried."
      );
  }
}

function fixFor(schedule: Schedule, clean: Trial, trial: Trial): string {
  const died = deathIn(trial) !== undefined;
  if (!died && isDeepStrictEqual(unordered(clean.observed), unordered(trial.observed))) return FIXES.unsorted;
  const crash = schedule.find((mishap) => mishap.kind === "crash");
  if (deathIn(trial)?.includes("Keys for idempotent requests")) return FIXES.sameParameters;
  if (crash) return crash.point.step === undefined ? FIXES.crash : FIXES.midStep;
  if (!died && movementsIn(trial) !== movementsIn(clean)) return FIXES.movements;
  if (schedule.some(({ kind }) => kind === "unraised")) return FIXES.unraised;
  if (schedule.some(({ kind }) => kind === "late" || kind === "lost"))
    return died ? FIXES.needsOrder : FIXES.trustsOrder;
  return FIXES.repeat;
}

function movementsIn({ points }: Trial): number {
  return new Set(points.map(({ subject }) => subject).filter((subject) => subject.startsWith("the movement"))).size;
}

function differenceOf(expected: unknown, actual: unknown): string {
  const { message } = new AssertionError({ actual, expected, operator: "deepStrictEqual" });
  return stripVTControlCharacters(message).replace(/^.*\n/, "observe returned something else:\n").trimEnd();
}

function unordered(value: unknown): unknown {
  if (Array.isArray(value)) return value.map((item) => inspect(unordered(item), { depth: null })).sort();
  const plain = Object.prototype.toString.call(value) === "[object Object]";
  return plain ? Object.entries(Object(value)).map(([key, item]) => [key, unordered(item)]) : value;
}
