import type { Services } from "../app/services.js";
import { Decision } from "../queue/outcomes.js";
import { endedWell, type ClaimedRun } from "../queue/run.js";
import type { Handler } from "../routing/handler.js";
import { subjectOfRun } from "../steps/subject.js";
import { showsMoneyMoved } from "../stripe/payment-rules.js";
import { findRivals, takeOver, type Rival } from "./renames.sql.js";
import {
  envelopeOf,
  findSameWork,
  findUnseenTaker,
  moneyOf,
  stoodFor,
  topicsOfWork,
  type SameWork,
} from "./same-work.js";

/** A run that cannot take another's place waits this long for it to end, and then asks. */
const WAIT_FOR_OTHER_NAME_MS = 30 * 60_000;

/** By claim, and then by handler and topics. */
const rivalsByClaim = new WeakMap<object, Map<string, Promise<Rival[]>>>();

/**
 * Says how a run must end, if another name of its handler has had the same event or payment. It is decided just before
 * each attempt, so it holds however the two runs were queued, and in whichever version of the code.
 */
export async function checkOtherNames(
  services: Services,
  [name, handler]: [string, Handler],
  run: ClaimedRun,
  signal: AbortSignal,
): Promise<Decision | undefined> {
  // A payment can come up again at any time, so its handlers always look.
  const due = run.mayBeRenamed || run.type === "payment" || handler.formerly !== undefined;
  if (!due || run.task?.notRenamed || run.answers?.renamed) return undefined;
  const rivals = await rivalsOf(services, name, run);
  if (rivals.length === 0) return undefined;

  const read = { account: run.account, patienceMs: 30_000, signal };
  const all = (await findSameWork(services, run, name, rivals, read)).filter(({ givesWay }) => !givesWay);
  const stranger = all.find((other) => !other.ours && (hasActed(other) || !endedWell(other.state)));
  if (stranger) {
    const took = hasActed(stranger) ? "has handled" : "holds";
    return ask(
      `"${stranger.handler}" ${took} this in other code, and may be the same handler under another name. ` +
        `If it is, give "${name}" the option formerly: ["${stranger.handler}"].`,
    );
  }
  const unseen = !all.some(hasActed) && (await findUnseenTaker(services, run, rivals));
  if (unseen)
    return ask(`"${unseen.handler}" may have handled this payment, by an event that has been pruned or erased.`);

  const ours = all.filter((other) => other.ours);
  return ours.some(hasActed) ? afterOtherName(run, ours) : inPlaceOf(services, run, ours, handler.formerly ?? []);
}

/** Runs of one claim share the answer. A rival that is newer than it finds them running, and so waits for them. */
function rivalsOf({ db, registry }: Services, name: string, run: ClaimedRun): Promise<Rival[]> {
  const topics = topicsOfWork(run);
  const key = JSON.stringify([name, topics]);
  const asked = rivalsByClaim.get(run.claim) ?? new Map<string, Promise<Rival[]>>();
  const rivals = asked.get(key) ?? findRivals(db, name, topics, registry.set.routeKeys);
  rivalsByClaim.set(run.claim, asked.set(key, rivals));
  // One failure must not cost each of them an attempt.
  rivals.catch(() => asked.delete(key));
  return rivals;
}

function afterOtherName(run: ClaimedRun, ours: SameWork[]): Decision {
  const acted = ours.filter(hasActed);
  const names = [...new Set(acted.map(({ handler }) => `"${handler}"`))].join(" and ");
  const isEarly = (other: SameWork): boolean => isBeforeTheMoney(other, run);
  if (acted.every(isEarly))
    return ask(`${names} ended done on an event from before the money moved, so nobody knows whether it acted.`);
  if (!acted.some((other) => other.certain && !isEarly(other)))
    return ask(`${names} has handled what may be the same thing.`);

  // Two handlers have become one, and only one of them has done its part.
  const isUndone = (other: SameWork): boolean =>
    (!endedWell(other.state) || other.skippedBy === "other_name") &&
    ![run, ...acted].some(({ handler }) => handler === other.handler);
  const isWhole = acted.some((other) => stoodFor(other, run));
  if (!isWhole && (acted.some(({ together }) => together) || ours.some(isUndone)))
    return ask(`${names} has done its part of this, and another name of the handler has not.`);
  return new Decision("skip", `It was handled under the name ${names}.`, 0, { skippedBy: "other_name" });
}

/** Takes over what has begun under another name. The run then starts again, with those steps as its own. */
async function inPlaceOf(
  { db }: Services,
  run: ClaimedRun,
  ours: SameWork[],
  formerly: readonly string[],
): Promise<Decision | undefined> {
  const needsKeys = ({ hasTried }: SameWork): boolean => hasTried && run.attempts === 1 && !run.keysOf;
  // An `on` handler may do nothing with its event, so it takes a payment's place only if it has declared that.
  const standsIn = (other: SameWork): boolean =>
    other.certain &&
    (run.type !== "event" || other.type === "event" || formerly.includes(other.handler)) &&
    !isBeforeTheMoney(run, other);
  const hasBegun = ({ state, hasSteps, hasTried }: SameWork): boolean => state === "running" || hasSteps || hasTried;
  // A run that has not begun and is left alone finds ours done, and is skipped then.
  const other = ours.find((one) =>
    endedWell(one.state)
      ? one.skippedBy === "other_name" && standsIn(one) && (one.hasSteps || needsKeys(one))
      : hasBegun(one) || (standsIn(one) && !one.together),
  );
  if (!other) return undefined;
  if (!standsIn(other))
    return run.ageMs < WAIT_FOR_OTHER_NAME_MS
      ? new Decision("defer", "Another name has it.", waitMs(run))
      : ask(`"${other.handler}" has begun with what may be the same thing, and has not finished.`);

  const keysOf = needsKeys(other) ? (other.keysOf ?? [other.handler, subjectOfRun(other)]) : null;
  if (!(await takeOver(db, run, other.id, keysOf))) return new Decision("defer", "Another name has it.", waitMs(run));
  if (other.state !== "dead") return new Decision("defer", "It has taken another run's place.");
  return new Decision("ask", other.error ?? "It was dead.", 0, { question: other.question ?? undefined });
}

/** Whether `one` is on an event that may be from before the money moved, and `other` is not on that same event. */
function isBeforeTheMoney(one: ClaimedRun | SameWork, other: ClaimedRun | SameWork): boolean {
  const envelope = envelopeOf(one);
  const sameEvent = other.type === "event" && other.eventSeq === one.eventSeq;
  return (
    envelope !== null &&
    !sameEvent &&
    other.type !== "change" &&
    moneyOf(one) !== undefined &&
    !showsMoneyMoved(envelope)
  );
}

/** A person who dismisses a run may have done its work by hand. A run that its handler skipped has taken nothing. */
function hasActed({ state, skippedBy }: SameWork): boolean {
  return state === "done" || skippedBy === "person";
}

function waitMs({ ageMs }: ClaimedRun): number {
  return Math.min(250 + ageMs / 4, 300_000);
}

function ask(doubt: string): Decision {
  const answers = "If this run should go on, retry it. If it has been done, dismiss it.";
  return new Decision("ask", `${doubt} ${answers}`, 0, { question: "renamed" });
}
