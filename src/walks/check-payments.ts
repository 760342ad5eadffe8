import type { Services } from "../app/services.js";
import { comparer, missingOf, queueMissing, type Finding } from "../payments/reconcile.js";
import { routeOfFollower } from "../routing/refreshes.js";
import { paidAtOf, PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import type { JsonObject } from "../util/json.js";
import { plural } from "../util/text.js";
import { LOOK_BACK_SECONDS, newAndUnderWay, watch, type Listing, type StepPlace } from "./under-way.js";

const DAY = 24 * 3600;
/** The newest payments are left to their deliveries, which are still on the way. */
export const HOLD_BACK_SECONDS = 60;
/** Stripe can list an object late. */
const OVERLAP_SECONDS = 3600;

/** For how long an object that has ended can still be reversed, where that is longer. */
const CHANGES_FOR: Partial<Record<PaymentKind, number>> = {
  refund: 35 * DAY,
  dispute: Infinity,
  credit_note: Infinity,
};

/** Times are in Unix seconds. */
export interface Pass extends Omit<Listing, "from" | "followsUp"> {
  /** What moved before this is history. */
  since: number;
}

/** Notes what is under way, so that it is not taken for history when it ends. It queues nothing. */
export async function* lookAtUnderWay(services: Services, pass: Pass): AsyncGenerator<StepPlace> {
  const { kind, since, beganAt } = pass;
  if (kind === "credit_note") return;
  const from = kind === "dispute" ? 0 : beganAt - 90 * DAY;
  // One that was paid between the first sight and this look is neither new nor under way.
  const isJustPaid = (object: JsonObject): boolean =>
    beganAt < since + HOLD_BACK_SECONDS &&
    PAYMENT_RULES[kind].isPaid(object) &&
    paidAtOf(object) >= since &&
    Number(object.created) < since;
  for await (const { objects, place } of newAndUnderWay(services, { ...pass, from, followsUp: false })) {
    await watch(services, pass, objects, new Set(objects.filter(isJustPaid).map(({ id }) => String(id))), "all");
    yield place;
  }
}

/**
 * Queues what the handlers have missed since `coveredUntil`, and yields how many that was on each page. Unless all that
 * was under way at that time has been watched since, it goes back as far as an object can be older than its payment.
 */
export async function* checkPayments(
  services: Services,
  pass: Pass & { coveredUntil: number; wasWatched: boolean },
): AsyncGenerator<{ missed: number; place: StepPlace }> {
  const { kind, read, since, beganAt, coveredUntil, wasWatched } = pass;
  const from = coveredUntil - (wasWatched ? (CHANGES_FOR[kind] ?? OVERLAP_SECONDS) : LOOK_BACK_SECONDS[kind]);
  const held = new Set<JsonObject>();
  const compare = comparer(services, {
    kind,
    read,
    wants({ object, timing, amount }, time) {
      // A reversal cannot tell how new it is.
      const isHeldBack = timing.earliest >= beganAt - HOLD_BACK_SECONDS && amount >= 0;
      if (time >= since && isHeldBack) held.add(object);
      return time >= since && !isHeldBack;
    },
  });

  for await (const { objects, place } of newAndUnderWay(services, { ...pass, from, followsUp: true })) {
    held.clear();
    const { findings, undecided } = await compare(objects);
    const missing = findings.filter(({ outcomes }) => outcomes[0]?.status === "missing");
    for (const finding of missing) {
      const handlers = missingOf(finding).map(({ handler }) => handler);
      await queueMissing(services, { ...finding, paidAt: new Date(finding.time * 1000) }, handlers);
    }
    const unread = findings.filter(({ outcomes }) => outcomes.some(({ isUnread }) => isUnread));
    // The next pass would not list these as new.
    for (const { id, created } of held) if (Number(created) < beganAt - OVERLAP_SECONDS) undecided.add(String(id));
    const ids = [...held, ...unread.map(({ object }) => object)].map(({ id }) => String(id));
    await watch(services, pass, objects, undecided, new Set(ids));
    yield { missed: await alertIfMissed(services, missing), place };
  }
}

/** One from before its handler was added is no sign of a broken endpoint. Its run finds out what became of it. */
async function alertIfMissed(services: Services, findings: Finding[]): Promise<number> {
  const history = await services.ready();
  const missed = findings.flatMap(missingOf).filter(({ handler, kind, account, paidAt }) => {
    const route = routeOfFollower({ handler, type: "payment" }, { kind, account });
    return paidAt.getTime() / 1000 >= Math.max(Math.floor(history.addedMs(route) / 1000), history.firstSecond(route));
  });
  const [example] = missed;
  if (!example) return 0;
  const message =
    `"${example.handler}" never got ${plural(missed.length, "payment")}, such as ${example.id}. ` +
    "They have now been queued. Run `stripe-inbox doctor` to check the endpoint.";
  services.monitor.alerts.raise({ kind: "payment_missed", handler: example.handler, count: missed.length, message });
  return missed.length;
}
