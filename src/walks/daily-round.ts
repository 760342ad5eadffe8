import { comparePage, repair } from "../copy/verify.js";
import { lastKnownChange } from "../copy/writes.js";
import type { Handler } from "../routing/handler.js";
import { routeOfFollow } from "../routing/refreshes.js";
import { doChore } from "../queue/chore.js";
import type { Services } from "../app/services.js";
import { readConnectedSince } from "./accounts.sql.js";
import { readFact, writeFact } from "../db/facts.sql.js";
import { noteMissing } from "../payments/payments.sql.js";
import { connectedAt } from "../stripe/events.js";
import { listObjects, patientRead, type ListPlace } from "../stripe/listing.js";
import { codeOf } from "../util/errors.js";
import { digest, plural } from "../util/text.js";
import { listPayments, queuePayment, readableAccounts, type PaymentList } from "../payments/reconcile.js";
import { paymentFollows } from "../copy/payment-rows.js";
import { PAYMENT_KINDS, type PaymentKind } from "../stripe/payment-rules.js";

export const RECONCILIATION = "reconciliation";
const DAY = 24 * 3600;
/** How often a process looks whether a list is due. After a failure, it goes on this much later. */
const LOOK_EVERY_MS = 10 * 60_000;
/** The newest payments are left to their deliveries, which are still on the way. */
const HOLD_BACK_SECONDS = 60;

/** How far the round has come in one list. Times are in Unix seconds. */
interface Progress {
  /** When the last whole pass began. */
  checkedAt?: number;
  /** Of the pass that is under way. */
  beganAt?: number;
  place?: ListPlace;
}

interface RoundList {
  kind: PaymentKind | "subscription";
  account: string | null;
  handlers: string[];
  /** When the first of those handlers was first seen. */
  since: number;
}

/**
 * Once a day, compares Stripe's payments and subscriptions with what the handlers have been given, and queues what is
 * missing. Each list keeps its place, for the handlers that it is checked for, so it can stop at any point.
 */
export async function reconcileIfDue(services: Services, stop?: AbortSignal): Promise<void> {
  if (!hasDailyRound(services)) return;
  if ((await services.ready()).start > Date.now() / 1000 - HOLD_BACK_SECONDS) return;

  await doChore(services, { name: RECONCILIATION, everyMs: LOOK_EVERY_MS, signal: stop }, async (signal) => {
    const failures: unknown[] = [];
    let missed = 0;
    for (const one of await roundLists(services)) {
      signal.throwIfAborted();
      // One list's trouble does not keep the others from their turn.
      missed += await checkIfDue(services, one, signal).catch((error: unknown) => {
        if (codeOf(error) !== "account_revoked") failures.push(error);
        return 0;
      });
    }
    if (failures.length > 0) throw failures[0];
    return missed;
  });
}

export function hasDailyRound({ registry }: Services): boolean {
  return [...registry.handlers.values()].some(isChecked);
}

function isChecked(handler: Handler): boolean {
  return handler.trigger === "payment" || (handler.trigger === "change" && handler.kind === "subscription");
}

async function roundLists(services: Services): Promise<RoundList[]> {
  const history = await services.ready();
  const accounts = await readableAccounts(services);
  return accounts.flatMap((account) =>
    [...PAYMENT_KINDS, "subscription" as const].flatMap((kind) => {
      const follows =
        kind === "subscription" ? services.registry.follows(kind, account) : paymentFollows(services, kind, account);
      const since = Math.min(...follows.map((follow) => history.firstSecond(routeOfFollow(follow, { kind, account }))));
      return follows.length > 0 ? { kind, account, since, handlers: follows.map(({ handler }) => handler).sort() } : [];
    }),
  );
}

/** Resolves to how many were missed. */
async function checkIfDue(services: Services, one: RoundList, signal: AbortSignal): Promise<number> {
  const { db, monitor } = services;
  const { kind, account, handlers } = one;
  const fact = `round ${digest(kind, account, ...handlers)}`;
  const now = Date.now() / 1000;
  const stored: Progress = JSON.parse((await readFact(db, fact)) ?? "{}");
  // A time in the future comes from a wrong clock, and must not hold up the next pass.
  const [checkedAt, beganAt = now] = [stored.checkedAt, stored.beganAt].map((time) =>
    time !== undefined && time <= now ? time : undefined,
  );
  if (checkedAt !== undefined && checkedAt > now - DAY) return 0;
  if (beganAt < now - DAY) {
    const message = `The reconciliation of ${kind} has been under way for over a day. Call the cron route more often, or run a worker.`;
    monitor.alerts.remind({ kind: "chore_failed", message }, RECONCILIATION);
  }

  // What a connected account did before it connected is not ours to handle.
  const since = Math.max(one.since, account ? await connectedSince(services, account, signal) : 0);
  const pass = { account, since, until: beganAt - HOLD_BACK_SECONDS, checkedAt, place: stored.place, signal };
  let missed = 0;
  for await (const page of kind === "subscription"
    ? checkSubscriptions(services, pass)
    : checkPayments(services, { ...pass, kind, inSlices: true })) {
    missed += page.missed;
    await writeFact(db, fact, JSON.stringify({ checkedAt, beganAt, place: page.place }));
  }
  await writeFact(db, fact, JSON.stringify({ checkedAt: beganAt }));
  return missed;
}

async function connectedSince({ db, reader }: Services, account: string, signal: AbortSignal): Promise<number> {
  return (await readConnectedSince(db, account)) ?? connectedAt(reader, patientRead(account, signal));
}

type Checked = AsyncGenerator<{ missed: number; place: ListPlace }>;

async function* checkPayments(services: Services, job: PaymentList): Checked {
  const { db, monitor } = services;
  const formatOneUntil = Number(await readFact(db, "format 1 until"));
  for await (const { payments, place } of listPayments(services, job)) {
    const missing = payments.filter(({ status }) => status === "missing");
    // What 0.1.0 missed may since have been put right by hand, so it is only reported.
    const [old, recent] = [true, false].map((isOld) =>
      missing.filter(({ paidAt }) => paidAt.getTime() / 1000 < formatOneUntil === isOld),
    );
    const alert = async (found: typeof missing = [], next: string): Promise<void> => {
      const fresh = await noteMissing(
        db,
        job.kind,
        job.account,
        found.map((payment) => ({ ...payment, paidAt: payment.paidAt.getTime() / 1000 })),
      );
      // What is only reported is reported once. What is queued is news even if a person's `reconcile` has seen it.
      const count = found === old ? fresh : found.length;
      const [{ handler, id } = { handler: "", id: "" }] = found;
      if (count > 0)
        monitor.alerts.raise(
          {
            kind: "payment_missed",
            handler,
            count,
            message: `"${handler}" never got ${plural(count, "payment")}, such as ${id}. ${next}`,
          },
          next,
        );
    };
    await alert(
      old,
      `They are from before the upgrade. If nobody has handled them by hand, run \`stripe-inbox reconcile --since ${job.since} --repair\`.`,
    );
    await alert(recent, "They have now been queued. Run `stripe-inbox doctor` to check the endpoint.");
    for (const payment of recent ?? []) await queuePayment(services, payment);
    yield { missed: missing.length, place };
  }
}

async function* checkSubscriptions(
  services: Services,
  { account, since, place, signal }: Omit<PaymentList, "kind">,
): Checked {
  const { db, reader, monitor } = services;
  const listing = { kind: "subscription" as const, read: patientRead(account, signal), livemode: db.livemode, place };
  for await (const page of listObjects(reader, listing)) {
    const changed = new Set(page.objects.filter((object) => lastKnownChange(object) >= since).map(({ id }) => id));
    const drift = (await comparePage(services, "subscription", account, page.objects)).filter(
      ({ id, problem }) => problem !== "missing" || changed.has(id),
    );
    for (const one of drift) {
      monitor.log.warn({ object: one.id }, `The subscription ${one.id} was ${one.problem}, and is being refreshed.`);
      await repair(services, one);
    }
    yield { missed: 0, place: page.place };
  }
}
