import * as z from "zod";
import type { Services } from "../app/services.js";
import { readEnvelope } from "../events/envelope.js";
import type { Attempt, Decide } from "../queue/attempt.js";
import { Decision } from "../queue/outcomes.js";
import { PRIORITY, type ClaimedRun } from "../queue/run.js";
import { markAwaited } from "../queue/wake.sql.js";
import type { Follower, RefreshTask } from "../routing/refreshes.js";
import { findChanged } from "../stripe/changes.js";
import { parseKind } from "../stripe/kinds.js";
import { completeObject, fetchObject, notFound } from "../stripe/objects.js";
import { isDeletable } from "../stripe/paths.js";
import type { ReadOptions } from "../stripe/reader.js";
import { codeOf } from "../util/errors.js";
import { at, isObject, type JsonObject } from "../util/json.js";
import { describeError } from "../util/text.js";
import { hasDisconnected } from "./accounts.sql.js";
import { burstWatcher } from "./bursts.js";
import { linksOfSession } from "./links.js";
import { writeLinks } from "./links.sql.js";
import { readCopy } from "./objects.sql.js";
import { bringOtherSubscriptions } from "./other-subscriptions.js";
import { takeListed } from "./pages.sql.js";
import { queueRefresh } from "./queue.js";
import { writeCopy } from "./write.sql.js";
import { toWrite } from "./writes.js";

/** A refresh that must wait longer for the rate limit gives its place to other runs. */
const PATIENCE_MS = 2000;
/** Checkout makes a subscription's first invoice after its payment, which until then looks like one of its own. */
const INVOICE_LAG_MS = 10_000;

const refreshTask = z.object({
  followers: z.array(
    z.object({
      handler: z.string(),
      type: z.enum(["change", "payment"]),
      unlessHistory: z.boolean().optional(),
      paidAt: z.number().optional(),
      replayed: z.boolean().optional(),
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
    if (run.priority < PRIORITY.awaited && !task.pager) await watchForBurst(parseKind(run.kind), run.account);
    const read = { account: run.account, patienceMs: PATIENCE_MS, signal };
    try {
      await (task.search ? queueChanged(services, run, task, read) : refresh(services, run, task, read, decide));
    } catch (error) {
      // Another platform's key is refused in the same words, so a handler's run is dropped only on Stripe's own word.
      // A payment is never dropped: somebody must learn of it.
      const revoked =
        codeOf(error) === "account_revoked" &&
        (task.followers.length === 0 || (!task.shows && (await hasDisconnected(services.db, run.account))));
      throw revoked ? new Decision("skip", describeError(error)) : error;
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
  const fetched = await (listed
    ? completeObject(reader, kind, listed.data, read, expanded)
    : fetchObject(reader, kind, target.id, read, expanded));
  if (fetched && fetched.deleted !== true) {
    if (kind === "subscription") await bringOtherSubscriptions(services, run, fetched, read, decide);
    if (kind === "checkout.session") {
      const links = linksOfSession(fetched);
      await writeLinks(db, run.account, links);
      const made = links.map(({ id }) => id);
      if (run.priority === PRIORITY.awaited && fetched.mode === "subscription") await markAwaited(db, [], made);
    }
    if (mayPrecedeItsInvoice(run, fetched, followers))
      decide(new Decision("defer", "Its invoice may not be there yet.", INVOICE_LAG_MS - run.ageMs));
    const write = await toWrite(services, target, fetched, how);
    if (!(await writeCopy(db, run, { ...write, fetchedAt: listed?.askedAt })))
      decide(new Decision("skip", "Its customer has been erased."));
    return;
  }

  // Another account's key gets a 404 too, so that alone proves a deletion only to the key that saw the object.
  const copy = await readCopy(db, target);
  if (!fetched && !gone && copy?.keyDigest !== reader.keyDigest) {
    if (!isDeletable(kind)) throw notFound(kind, target.id);
    decide(new Decision("skip", `Stripe has no ${kind} ${target.id} for this API key, which has never seen it.`));
  }
  const snapshot = at(JSON.parse(run.body ?? "null"), "data", "object");
  const last =
    copy?.data ?? (isObject(snapshot) && snapshot.id === target.id ? snapshot : { id: target.id, object: kind });
  await writeCopy(db, run, await toWrite(services, target, last, { ...how, deleted: true }));
}

/** Finds the objects that the run's event has changed without naming them, and queues their refreshes. */
async function queueChanged(services: Services, run: ClaimedRun, task: RefreshTask, read: ReadOptions): Promise<void> {
  const [envelope, kind] = [readEnvelope(run.body ?? ""), parseKind(run.kind)];
  if (!envelope) return;
  for (const id of await findChanged(services.reader, envelope, kind, { ...read, account: envelope.account }))
    await queueRefresh(services, { kind, id, account: run.account }, { ...task, search: false }, run.eventSeq);
}

function mayPrecedeItsInvoice(run: ClaimedRun, object: JsonObject, followers: Follower[]): boolean {
  const likeASignUp =
    object.object === "payment_intent" && object.status === "succeeded" && object.setup_future_usage === "off_session";
  return (
    likeASignUp &&
    run.eventId !== null &&
    run.ageMs < INVOICE_LAG_MS &&
    followers.some(({ type }) => type === "payment")
  );
}
