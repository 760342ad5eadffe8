import * as z from "zod";
import type { Services } from "../app/services.js";
import { customerOf, readEnvelope, referenceAt } from "../events/envelope.js";
import { paymentRuns } from "../payments/follow.js";
import { takeBrought } from "../payments/pages.js";
import { readSession } from "../payments/read-session.js";
import type { Attempt, Decide } from "../queue/attempt.js";
import { Decision, waiting } from "../queue/outcomes.js";
import { PRIORITY, type ClaimedRun } from "../queue/run.js";
import { markAwaited } from "../queue/wake.sql.js";
import type { RefreshTask } from "../routing/refreshes.js";
import { findChanged } from "../stripe/changes.js";
import { parseKind } from "../stripe/kinds.js";
import { completeObject, fetchObject, notFound } from "../stripe/objects.js";
import { isDeletable } from "../stripe/paths.js";
import type { ReadOptions } from "../stripe/reader.js";
import { codeOf } from "../util/errors.js";
import { at, isObject, type JsonObject } from "../util/json.js";
import { describeError } from "../util/text.js";
import { noteIfDisconnected } from "../copy/accounts.sql.js";
import { burstWatcher } from "../copy/bursts.js";
import { CHECKOUT_LAG_MS, linksOfSession, PaymentLinks, subscriptionOf } from "../copy/links.js";
import { writeLinks } from "../copy/links.sql.js";
import { readCopy } from "../copy/objects.sql.js";
import { bringOtherSubscriptions, listOthersEarly } from "../copy/other-subscriptions.js";
import { takeListed } from "../copy/pages.sql.js";
import { queueRefresh } from "../copy/queue.js";
import { refreshesInvoiceOf } from "../copy/runs.sql.js";
import { writeCopy } from "../copy/write.sql.js";
import { ownStateOf, toWrite } from "../copy/writes.js";

/** A refresh that must wait longer for the rate limit gives its place to other runs. */
const PATIENCE_MS = 2000;

const refreshTask = z.object({
  followers: z.array(
    z.object({
      handler: z.string(),
      type: z.enum(["change", "payment"]),
      whole: z.boolean().optional(),
      unlessHistory: z.boolean().optional(),
      paidAt: z.number().optional(),
      replayed: z.boolean().optional(),
      forces: z.array(z.string()).optional(),
      notRenamed: z.boolean().optional(),
    }),
  ),
  shows: z.object({ amount: z.number(), currency: z.string().nullable(), paidAt: z.number() }).optional(),
  gone: z.boolean(),
  search: z.boolean().default(false),
  expand: z.array(z.string()).default([]),
  /** The run of the pager that has been asked for its object. */
  pager: z.number().optional(),
});

export function performRefresh(services: Services): (attempt: Attempt) => Promise<void> {
  const watchForBurst = burstWatcher(services);
  return async ({ run, signal, decide }) => {
    const task = refreshTask.parse(run.task);
    const read = { account: run.account, patienceMs: PATIENCE_MS, signal };
    if (await isLeftToInvoice(services, run, task, read, decide)) return;
    if (run.priority < PRIORITY.awaited && !task.pager) await watchForBurst(parseKind(run.kind), run.account);
    try {
      await (task.search ? queueChanged(services, run, task, read) : refresh(services, run, task, read, decide));
    } catch (error) {
      // Another platform's key is refused in the same words, so a handler's run is dropped only on Stripe's own word.
      // A payment is never dropped: somebody must learn of it.
      if (codeOf(error) !== "account_revoked") throw error;
      const hasLeft = await noteIfDisconnected(services.db, run.account);
      throw task.followers.length === 0 || (hasLeft && !task.shows)
        ? new Decision("skip", describeError(error))
        : error;
    }
  };
}

/** Fetches and writes while it holds the object's lane, so a slow fetch cannot overwrite a newer one. */
async function refresh(
  services: Services,
  run: ClaimedRun,
  task: z.output<typeof refreshTask>,
  read: ReadOptions,
  decide: Decide,
): Promise<void> {
  const { db, reader } = services;
  const [kind, { followers, gone }] = [parseKind(run.kind), task];
  const target = { kind, id: run.objectId ?? "", account: run.account };
  const expanded = [...new Set([...reader.expansionsOf(kind), ...task.expand])];
  const how = { read, followers, expanded };

  const listed = task.pager ? await takeListed(db, run, target, expanded) : undefined;
  const links = new PaymentLinks(services, read);
  const snapshot = at(JSON.parse(run.body ?? "null"), "data", "object");
  const shown = isObject(snapshot) && snapshot.id === target.id ? snapshot : { id: target.id, object: kind };
  const isSession = kind === "checkout.session";
  const [fetched, others] = await Promise.all([
    listed
      ? completeObject(reader, kind, takeBrought(links, listed.data), read, expanded)
      : isSession && followers.some(({ type }) => type === "payment")
        ? readSession(services, links, target.id, expanded, shown)
        : fetchObject(reader, kind, target.id, read, expanded),
    kind === "subscription" && !listed ? listOthersEarly(services, run, shown, read) : undefined,
    // Not its invoice, whose refresh costs one read once this one has recorded the payment.
    isSession && hurrySignUp(services, run, shown, ["subscription"]),
  ]);
  if (fetched && fetched.deleted !== true) {
    if (kind === "subscription") await bringOtherSubscriptions(services, run, fetched, read, decide, others);
    if (isSession) {
      await writeLinks(db, run.account, linksOfSession(fetched));
      await hurrySignUp(services, run, fetched, ["subscription", "invoice"]);
    }
    if (followers.some(({ whole }) => whole) && run.ageMs < CHECKOUT_LAG_MS && (await lacksSession(links, fetched)))
      decide(new Decision("defer", "Its Checkout Session may be about to complete.", 250));
    const runs = await paymentRuns(services, links, fetched, followers, run.eventSeq !== null);
    if (runs === "undecided") {
      const wait = { for: "refresh" as const, about: [customerOf(kind, fetched) ?? target.id] };
      return decide(waiting(run, wait, "An open Checkout Session may have made it, and has yet to say so."));
    }
    const write = await toWrite(services, target, fetched, { ...how, paymentRuns: runs });
    const isRoutine = task.expand.length > 0 && run.eventSeq === null && followers.every((one) => one.unlessHistory);
    const copy = isRoutine && (await readCopy(db, target));
    const onlyExpanded = !!copy && !copy.deleted && ownStateOf(copy.data) === ownStateOf(fetched);
    if (!(await writeCopy(db, run, { ...write, onlyExpanded, fetchedAt: listed?.askedAt })))
      decide(new Decision("skip", "Its customer has been erased."));
    return;
  }

  // Another account's key gets a 404 too, so that alone proves a deletion only to the key that saw the object.
  const copy = await readCopy(db, target);
  if (!fetched && !gone && copy?.keyDigest !== reader.keyDigest) {
    if (!isDeletable(kind)) throw notFound(kind, target.id);
    decide(new Decision("skip", `Stripe has no ${kind} ${target.id} for this API key, which has never seen it.`));
  }
  await writeCopy(db, run, await toWrite(services, target, copy?.data ?? shown, { ...how, deleted: true }));
}

/** Lets the runs about what a Checkout Session has made go first, since its customer waits for those too. */
async function hurrySignUp(services: Services, run: ClaimedRun, session: JsonObject, fields: string[]): Promise<void> {
  if (run.priority !== PRIORITY.awaited || session.mode !== "subscription" || session.status !== "complete") return;
  const made = fields.flatMap((field) => referenceAt(session, field) ?? []);
  await markAwaited(services.db, [], made);
  services.newRuns.ring();
}

/** Finds the objects that the run's event has changed without naming them, and queues their refreshes. */
async function queueChanged(services: Services, run: ClaimedRun, task: RefreshTask, read: ReadOptions): Promise<void> {
  const [envelope, kind] = [readEnvelope(run.body ?? ""), parseKind(run.kind)];
  if (!envelope) return;
  for (const id of await findChanged(services.reader, envelope, kind, { ...read, account: envelope.account }))
    await queueRefresh(services, { kind, id, account: run.account }, { ...task, search: false }, run.eventSeq);
}

/**
 * Most PaymentIntents pay an invoice, and are then no payment of their own and no order's. The invoice's refresh finds
 * that out anyway, so a renewal's PaymentIntent costs no read unless its copy is wanted.
 */
async function isLeftToInvoice(
  services: Services,
  run: ClaimedRun,
  { search, followers }: RefreshTask,
  read: ReadOptions,
  decide: Decide,
): Promise<boolean> {
  const isForPayment = followers.length > 0 && followers.every(({ whole }) => whole);
  const isOfIntent = run.kind === (search ? "checkout.session" : "payment_intent");
  if (!isForPayment || !isOfIntent || services.registry.mirrored.has("payment_intent") || !run.objectId) return false;
  const maker = await new PaymentLinks(services, read).knownMakerOf(run.objectId);
  if (maker) return !search || !maker.sessionId;

  const { customerId, priority } = run;
  if (customerId && priority === PRIORITY.usual && (await refreshesInvoiceOf(services.db, customerId)))
    decide(waiting(run, { for: "refresh", about: [customerId] }, "It waits for its customer's invoice to be read."));
  return false;
}

/** Whether this is a sign-up's paid invoice, whose customer has a Checkout Session that may be about to name it. */
async function lacksSession(links: PaymentLinks, invoice: JsonObject): Promise<boolean> {
  const customer = customerOf(null, invoice);
  if (!customer || invoice.status !== "paid" || invoice.billing_reason !== "subscription_create") return false;
  if (!subscriptionOf(invoice) || (await links.signUpOf(invoice)).length > 0) return false;
  return (await links.list("checkout.session", { customer, status: "open" })).some(
    ({ mode }) => mode === "subscription",
  );
}
