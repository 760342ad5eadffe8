import type { Services } from "../app/services.js";
import { readPrevious } from "../copy/finished-states.sql.js";
import { PaymentLinks, subscriptionOf } from "../copy/links.js";
import { readCopy } from "../copy/objects.sql.js";
import { queueRefresh } from "../copy/queue.js";
import { readEnvelope } from "../events/envelope.js";
import { waitForUser } from "../payments/user.js";
import type { Attempt } from "../queue/attempt.js";
import { Decision } from "../queue/outcomes.js";
import type { ClaimedRun } from "../queue/run.js";
import { TRACKER } from "../routing/subscribers.js";
import { fetchCurrent } from "../stripe/objects.js";
import type { ReadOptions } from "../stripe/reader.js";
import { at, isObject, type JsonObject } from "../util/json.js";
import { hasEnded } from "./access.js";
import { askOwnerAgain, fillGaps } from "./fill.js";
import { accessOf, ownerOf, passesRule } from "./standing.js";
import {
  candidatesOf,
  hasEvent,
  hasFailedFirstPayment,
  readStandings,
  storeStanding,
  type NewStanding,
  type Tracked,
} from "./subscribers.sql.js";
import { listedThrough, noteListed, trackedSince } from "./walked.js";

/** A run waits no longer than this for another subscription's refresh, which may be failing. That alerts by itself. */
const MAX_WAIT_MS = 60_000;
const STRIPE_RETRIES_SECONDS = 3 * 24 * 3600;

/** After each change of a subscription: works out whose it is and whether it gives access, and tells the handlers. */
export async function trackSubscription(services: Services, { run, signal, decide }: Attempt): Promise<void> {
  const { db, registry } = services;
  const [id, { account }] = [run.objectId ?? "", run];
  const [copy, known, since] = await Promise.all([
    readCopy(db, { kind: "subscription", id, account }),
    readStandings(db, account, [id]),
    trackedSince(services, account),
  ]);
  if (!copy) return;
  const data = copy.deleted ? { ...copy.data, status: "canceled" } : copy.data;
  const [last, ended] = [known.get(id), hasEnded(data)];
  const endedAt = ended && !last ? Number(data.ended_at ?? data.canceled_at ?? data.created) : Infinity;
  // Stripe sends an event again if the old endpoint has not taken it, as during the deploy that brings the inbox.
  const isUndelivered =
    endedAt < since && endedAt > since - STRIPE_RETRIES_SECONDS && (await hasEvent(db, id, "deleted"));
  if (endedAt < since && !isUndelivered) return;

  const read = { account, patienceMs: 30_000, signal };
  const links = new PaymentLinks(services, read);
  const [owner, access] = await Promise.all([
    ownerOf(services, links, data, last),
    accessOf(services, links, data, last),
  ]);
  // This one may be an add-on, and the walk may not have come to the plan yet.
  if (owner.userId !== null && (await listedThrough(services, account)) === null)
    for await (const _ of fillGaps(services, read, { beside: data }));
  const isOld =
    Number(data.created) <= since && !(Number(data.created) === since && (await hasEvent(db, id, "created")));
  // The application's own tables may still say that an old subscription gives access.
  const matters = access.access || isOld;
  // One that is new and already over may have given access, which the inbox has forgotten in a restore.
  const isForgotten = !last && !access.access && !String(data.status).startsWith("incomplete");
  const loser = last?.access || isOld || isForgotten ? (last?.userId ?? owner.userId) : null;
  if (loser && !(access.access && loser === owner.userId) && (await isAnotherLate(services, read, id, loser)))
    if (run.ageMs < MAX_WAIT_MS) decide(new Decision("defer", "Another subscription is late.", 250 + run.ageMs / 4));

  const { version, fingerprint } = copy;
  const before = isOld ? await beforeOf(services, run, data, fingerprint, last) : null;
  const standing: NewStanding = { ...owner, ...access, id, version, fingerprint, data, ended };
  standing.matters = matters || isForgotten;
  // A walk may have stored a new subscription ahead of its event.
  if (isOld || !last || (last.fingerprint === fingerprint && !run.task?.replayed)) standing.before = before;
  const forced = Array.isArray(run.task?.forces) ? run.task.forces : [];
  const followers = registry
    .subscriberFollowers(account)
    .map((one) => ({ ...one, replayed: forced.includes(one.handler) }));
  await storeStanding(db, account, standing, followers, run);
  run.userId = owner.userId;
  if (owner.ours && owner.userId === null && matters && !isUndelivered) decide(waitForUser(run, run.customerId));
}

/** For an invoice's event: has its subscription looked at again, if that can have changed its access. */
export async function trackInvoice(services: Services, { run, signal }: Attempt): Promise<void> {
  const envelope = readEnvelope(run.body ?? "");
  if (!envelope || services.settings.givesAccess) return;
  if (envelope.type.endsWith("invoice.paid") && !(await hasFailedFirstPayment(services.db, run.customerId))) return;
  const read = { account: run.account, patienceMs: 30_000, signal };
  const id = subscriptionOf(
    at(envelope.event, "data", "object") ?? (await fetchCurrent(services.reader, envelope, read)),
  );
  const last = id ? (await readStandings(services.db, run.account, [id])).get(id) : undefined;
  if (id && last?.firstPayment !== "paid") await trackAgain(services, run.account, id, run.eventSeq);
}

/** Reads a subscription and works out its standing, even if it has not changed. */
export async function trackAgain(
  services: Services,
  account: string | null,
  id: string,
  eventSeq: string | null = null,
): Promise<void> {
  const followers = services.registry
    .followers("subscription", account)
    .map((one) => (one.handler === TRACKER ? { ...one, replayed: true } : { ...one, unlessHistory: true }));
  await queueRefresh(services, { kind: "subscription", id, account }, { followers }, eventSeq);
}

/**
 * Before a user loses a subscription: they may have subscribed again, also as a new customer, and that event may be
 * late or lost. What is new at Stripe is stored at once. Resolves to whether another may yet turn out to give access.
 */
async function isAnotherLate(services: Services, read: ReadOptions, id: string, userId: string): Promise<boolean> {
  const { db } = services;
  const { account } = read;
  const others = async () => (await candidatesOf(db, account, userId)).filter((other) => other.id !== id);
  const [since, now] = [await listedThrough(services, account), Date.now() / 1000];
  if (since !== null) {
    for await (const _ of fillGaps(services, read, { since }));
    await noteListed(services, account, now);
  }

  let isLate = false;
  const links = new PaymentLinks(services, read);
  const ownerless = (await others()).flatMap((other) => (other.isTheirs ? [] : other.id));
  for (const last of (await readStandings(db, account, ownerless)).values())
    if (!(await askOwnerAgain(services, links, last))) isLate = true;

  for (const other of (await others()).filter(({ isTheirs, access }) => isTheirs && !access)) {
    const current = await links.object("subscription", other.id, true);
    if (!current || !(await accessOf(services, links, current)).access) continue;
    await trackAgain(services, account, other.id);
    isLate = true;
  }
  return isLate;
}

/**
 * An old subscription before the change that the run is for, or null if it gave no access. Undefined where that is
 * what is stored for its user. Otherwise the event tells, or an earlier copy.
 */
async function beforeOf(
  services: Services,
  run: ClaimedRun,
  data: JsonObject,
  fingerprint: string,
  last?: Tracked,
): Promise<JsonObject | null | undefined> {
  const event = at(readEnvelope(run.body ?? "")?.event, "data");
  const [snapshot, changed] = [at(event, "object"), at(event, "previous_attributes")];
  const isOwn = isObject(snapshot) && snapshot.id === data.id && isObject(changed);
  if (last?.userId && (last.fingerprint !== fingerprint || (run.task?.replayed && !isOwn))) return undefined;

  const key = { kind: "subscription", id: String(data.id), account: run.account };
  const known = isOwn ? { ...data, ...snapshot, ...changed } : await readPrevious<JsonObject>(services.db, run, key);
  // Stripe does not say what a canceled subscription was. Nearly all were active.
  const before = known ?? (data.status === "canceled" ? { ...data, status: "active", ended_at: null } : data);
  return (await passesRule(services, before)) ? before : null;
}
