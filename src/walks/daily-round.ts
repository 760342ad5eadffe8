import * as z from "zod";
import type { Services } from "../app/services.js";
import { comparePage, repair } from "../copy/verify.js";
import { lastKnownChange } from "../copy/writes.js";
import { noteMissing } from "../payments/payments.sql.js";
import { listPayments, queuePayment, type PaymentList } from "../payments/reconcile.js";
import type { Chore } from "../queue/chores.sql.js";
import { routeOfFollower } from "../routing/refreshes.js";
import { isCovered, type Route } from "../routing/routes.js";
import { connectedAt } from "../stripe/events.js";
import { listObjects, listPlace, patientRead, type ListPlace } from "../stripe/listing.js";
import { isPaymentKind } from "../stripe/payment-rules.js";
import { plural } from "../util/text.js";
import { readConnectedSince } from "./accounts.sql.js";
import { passes, restMs, unlessFuture, type Walk } from "./chore.js";
import { placesOfAllVersions } from "./chores.sql.js";

/** Less than a day, since a daily schedule can fire anywhere within its hour, and clocks change in spring. */
const EVERY_SECONDS = 22 * 3600;
/** The newest payments are left to their deliveries, which are still on the way. */
const HOLD_BACK_SECONDS = 60;

/** Times are in Unix seconds. */
const roundPlace = z.object({
  ...passes,
  /** From when on it has looked. */
  since: z.number().optional(),
  /** Of the pass that is under way. */
  beganAt: z.number().optional().transform(unlessFuture),
  place: listPlace.optional(),
});

/** Once a day, compares one list at Stripe with what the handlers have been given, and queues what is missing. */
export const walkRound: Walk = async function* (services, chore, stored, signal) {
  const { registry } = services;
  const { account } = chore;
  const kind = isPaymentKind(chore.kind) ? chore.kind : "subscription";
  const followers =
    kind === "subscription" ? registry.followers(kind, account) : registry.paymentFollowers(kind, account);
  const routes = followers.map((follower) => routeOfFollower(follower, { kind, account }));
  const history = await services.ready();
  const first = Math.min(
    ...routes.map((route) => (kind === "subscription" ? history.firstSecond(route) : history.earliestSecond(route))),
  );

  const saved =
    "since" in stored ? roundPlace.parse(stored) : await placeOfOtherVersion(services, chore, routes, first);
  const { checkedAt, count, beganAt = Date.now() / 1000 } = saved;
  // A first pass waits until it can cover all the time before the handlers were added.
  const addedMs = Math.max(...routes.map((route) => history.addedMs(route)));
  const waitMs = Math.max(restMs(saved, EVERY_SECONDS), Math.min(addedMs - Date.now(), 0) + 1000 * HOLD_BACK_SECONDS);
  if (saved.beganAt === undefined && waitMs > 0) {
    if (!("since" in stored) && checkedAt) yield { ...saved, since: first };
    return waitMs;
  }

  // What a connected account did before it connected is not ours to handle.
  const since = Math.max(first, account ? await connectedSince(services, account, signal) : 0);
  const pass = { account, since, until: beganAt - HOLD_BACK_SECONDS, checkedAt, place: saved.place, signal };
  const pages =
    kind === "subscription"
      ? checkSubscriptions(services, pass)
      : checkPayments(services, { ...pass, kind, inSlices: true });
  let { found = 0 } = saved;
  for await (const { missed, place } of pages)
    yield { since: first, checkedAt, count, beganAt, found: (found += missed), place };
  yield { since: first, checkedAt: beganAt, count: found };
  return restMs({ checkedAt: beganAt }, EVERY_SECONDS);
};

/** A new version goes on from where another had come that checked this list for the same handlers. */
async function placeOfOtherVersion(services: Services, chore: Chore, routes: Route[], first: number) {
  const isStated = routes.some(({ handler }) => services.registry.handlers.get(handler)?.since);
  const [best] = (await placesOfAllVersions(services.db, chore))
    .filter(({ routeKeys }) => routes.every((route) => isCovered(route, routeKeys)))
    .map(({ place }) => roundPlace.parse(place))
    .filter(({ since }) => (since === undefined ? !isStated : since <= first))
    .sort((a, b) => (b.checkedAt ?? 0) - (a.checkedAt ?? 0) || (b.beganAt ?? 0) - (a.beganAt ?? 0));
  return best ?? roundPlace.parse({});
}

async function connectedSince({ db, reader }: Services, account: string, signal: AbortSignal): Promise<number> {
  return (await readConnectedSince(db, account)) ?? connectedAt(reader, patientRead(account, signal));
}

type Checked = AsyncGenerator<{ missed: number; place: ListPlace }>;

async function* checkPayments(services: Services, job: PaymentList): Checked {
  const history = await services.ready();
  for await (const { payments, place } of listPayments(services, job)) {
    const withoutRun = payments.filter(({ status }) => status === "missing");
    // One from before the handler was added is no sign of a broken endpoint. Its run finds out what became of it.
    const missed = withoutRun.filter(({ handler, paidAt }) => {
      const route = routeOfFollower({ handler, type: "payment" }, job);
      return paidAt.getTime() / 1000 >= Math.max(Math.floor(history.addedMs(route) / 1000), history.firstSecond(route));
    });
    await noteMissing(services.db, missed);
    for (const payment of withoutRun) await queuePayment(services, payment);
    const [example] = missed;
    if (example) {
      const message =
        `"${example.handler}" never got ${plural(missed.length, "payment")}, such as ${example.id}. ` +
        "They have now been queued. Run `stripe-inbox doctor` to check the endpoint.";
      services.monitor.alerts.raise({
        kind: "payment_missed",
        handler: example.handler,
        count: missed.length,
        message,
      });
    }
    yield { missed: missed.length, place };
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
