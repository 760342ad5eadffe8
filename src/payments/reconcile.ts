import type { Services } from "../app/services.js";
import { PaymentLinks } from "../copy/links.js";
import { queueRefresh } from "../copy/queue.js";
import { paymentOf } from "../events/envelope.js";
import { unlessHistory, type Follower } from "../routing/refreshes.js";
import { PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import type { ReadOptions } from "../stripe/reader.js";
import { isForbidden } from "../stripe/refusals.js";
import { codeOf } from "../util/errors.js";
import type { JsonObject } from "../util/json.js";
import { factsOf } from "./facts.js";
import { PaymentFinder, type Found } from "./find.js";
import { listedMovements, listedPayments, type Listed, type Named } from "./listed.js";
import { makersOfIntents } from "./own-intents.js";
import { tracePayments, type PaymentTrace } from "./payments.sql.js";
import { forgetMissing, timesOf, type MissingPayment } from "./reconcile.sql.js";
import type { PaymentStatus } from "./reports.sql.js";

export const WORST_FIRST: PaymentStatus[] = ["missing", "dead", "waiting", "handled", "skipped", "before"];

/** What became of a payment or movement for one handler. A reversal that no handler takes has none. */
export interface Outcome {
  follower: Follower | null;
  status: PaymentStatus;
  reason: string | null;
  userId: string | null;
  /** It has no run yet, and a refresh may be about to give it one. */
  isUnread: boolean;
}

export interface Finding extends Listed {
  account: string | null;
  /** When the money moved, in Unix seconds. */
  time: number;
  /** The worst comes first. */
  outcomes: Outcome[];
}

export interface Comparison {
  kind: PaymentKind;
  read: ReadOptions;
  /** Picks those that are worth a closer look. */
  wants(listed: Listed, time: number): boolean;
  /** When the listed objects were made, if it may read other lists of that time in one go. */
  created?: { gte: number; lt: number };
}

/** `undecided` has the objects that count only once their payment is complete, or is known to be their own. */
export type Compare = (objects: JsonObject[]) => Promise<{ findings: Finding[]; undecided: Set<string> }>;

/** Compares listed objects with what the handlers have been given. It depends on no event. */
export function comparer(services: Services, job: Comparison): Compare {
  const { kind, read, created } = job;
  const makersOf = makersOfIntents(services, read, created);
  const isBack = PAYMENT_RULES[kind].direction === "back";

  return async (objects) => {
    const links = new PaymentLinks(services, read);
    const listed = await (isBack ? listedMovements : listedPayments)(services, links, kind, objects);
    const times = await timesOf(
      services.db,
      listed.map(({ id, paymentId, timing }) => ({ id: isBack ? id : (paymentId ?? id), timing })),
    );
    let wanted = listed
      .map((one, index) => ({ ...one, account: read.account, time: times[index] ?? 0 }))
      .filter((one) => job.wants(one, one.time));

    const undecided = new Set<string>();
    if (kind === "payment_intent") {
      const makers = await makersOf(wanted.map(({ object }) => object));
      for (const [id, maker] of makers) if (maker === "undecided") undecided.add(id);
      wanted = wanted.filter(({ id }) => makers.get(id) === "nothing");
    }

    const findings: Finding[] = [];
    for (const finding of await withOutcomes(services, kind, read.account, wanted)) {
      const { isNew, id, object, outcomes } = finding;
      // Erasure also forgets which objects belong together.
      const isUnsure = isBack
        ? isNew && id === object.id && outcomes[0]?.status === "missing"
        : created && outcomes.some(({ reason }) => reason === ERASED);
      const found = isUnsure ? await findPayment(services, links, kind, object) : null;
      if (found === "under way" || found === "undecided") undecided.add(String(object.id));
      else if (found && found !== "none") findings.push(withPayment(finding, factsOf(found)));
      else if (found === null || isBack) findings.push(finding);
    }
    return { findings, undecided };
  };
}

/** One for each handler that is owed it. Its id is that of the run which it lacks. */
export function missingOf(finding: Finding): MissingPayment[] {
  const { kind, id, other, paymentId, account, customerId, amount, currency, time, outcomes } = finding;
  return outcomes.flatMap(({ follower, status }) => {
    if (!follower || status !== "missing") return [];
    const named = follower.whole && other?.id === paymentId ? other : { kind, id };
    const paidAt = new Date(time * 1000);
    return { ...named, paymentId, account, handler: follower.handler, customerId, amount, currency, paidAt };
  });
}

/** Queues the refresh that gives a missing payment or movement its runs. */
export async function queueMissing(
  services: Services,
  missing: Omit<MissingPayment, "handler">,
  handlers: string[],
): Promise<void> {
  const { kind, account, amount, currency } = missing;
  const paidAt = missing.paidAt.getTime() / 1000;
  const followers = services.registry.paymentFollowers(kind, account).map((one) => ({ ...unlessHistory(one), paidAt }));
  // A reversal has the id of its cause, and a number.
  const id = PAYMENT_RULES[kind].direction === "back" ? missing.id.replace(/-\d+$/, "") : missing.id;
  const shows = { amount, currency, paidAt, paymentId: missing.paymentId ?? undefined };
  await queueRefresh(services, { kind, id, account }, { followers, shows: id === missing.id ? shows : undefined });
  await forgetMissing(services.db, missing.id, handlers);
}

function withPayment(finding: Finding, { kind, id }: Named): Finding {
  const isOther = PAYMENT_RULES[finding.kind].direction === "in" && id !== finding.id;
  return { ...finding, paymentId: id, other: isOther ? { kind, id } : finding.other };
}

const ERASED = "Its customer has been erased.";

async function withOutcomes(
  { db, registry }: Services,
  kind: PaymentKind,
  account: string | null,
  all: Omit<Finding, "outcomes">[],
): Promise<Finding[]> {
  const followers = registry.paymentFollowers(kind, account);
  // An older handler takes neither a reversal nor a dispute that was prevented.
  const pairs = all.flatMap((one) =>
    followers
      .filter(({ whole }) => whole || (one.id === one.object.id && PAYMENT_RULES[kind].isPaid(one.object)))
      .map((follower) => ({ one, follower })),
  );
  async function trace(nameOf: (pair: (typeof pairs)[number]) => Named | undefined) {
    const named = pairs.flatMap((pair) => {
      const name = nameOf(pair);
      return name ? { ...name, pair } : [];
    });
    const rows = named.map(({ id, pair: { one, follower } }) => {
      const { customerId, amount, currency, time: paidAt } = one;
      const paymentIntentId = paymentOf(kind, one.object);
      return { id, handler: follower.handler, customerId, paymentIntentId, amount, currency, paidAt };
    });
    const traces = named[0] ? await tracePayments(db, named[0].kind, account, rows) : [];
    return new Map(named.map(({ pair }, index) => [pair, traces[index]]));
  }
  const own = await trace(({ one }) => ({ kind, id: one.id }));
  const others = await trace(({ one, follower }) => (follower.whole ? one.other : undefined));

  return all.flatMap((one) => {
    const outcomes = pairs
      .filter((pair) => pair.one === one)
      .map((pair) => outcomeOf(pair.follower, [own.get(pair) ?? [], others.get(pair) ?? []].flat()))
      .sort((a, b) => WORST_FIRST.indexOf(a.status) - WORST_FIRST.indexOf(b.status));
    if (outcomes.length === 0 && one.isNew && one.amount < 0)
      outcomes.push({ follower: null, status: "missing", reason: null, userId: null, isUnread: true });
    return outcomes.length > 0 ? { ...one, outcomes } : [];
  });
}

const STATUSES = { done: "handled", skipped: "skipped", dead: "dead", pending: "waiting", running: "waiting" } as const;

/** From what is stored about each of the payment's objects. */
function outcomeOf(follower: Follower, traces: PaymentTrace[]): Outcome {
  const [queued, history] = [traces.some((one) => one.queued), traces.every((one) => one.history)];
  const run = traces.find((one) => one.state && (queued ? one.queued : !history));
  const outcome = { follower, reason: null, userId: run?.userId ?? null, isUnread: false };
  if (run?.state) return { ...outcome, status: STATUSES[run.state], reason: run.reason, isUnread: !queued };
  if (traces.some(({ erased }) => erased))
    return { ...outcome, status: queued ? "handled" : "skipped", reason: ERASED };
  // Format 1 kept only the key of a run that it pruned.
  if (queued) return { ...outcome, status: "handled" };
  return history ? { ...outcome, status: "before" } : { ...outcome, status: "missing", isUnread: true };
}

/** Null if the key cannot read all of it, which the older handlers do not need. */
function findPayment(
  services: Services,
  links: PaymentLinks,
  kind: PaymentKind,
  object: JsonObject,
): Promise<Found | null> {
  return new PaymentFinder(services, links)
    .find(kind, object)
    .catch((error: unknown) => (isForbidden(error) || codeOf(error) === "not_found" ? null : Promise.reject(error)));
}
