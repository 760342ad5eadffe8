import * as z from "zod";
import { readEnvelope } from "../events/envelope.js";
import { limited, type Follow, type RefreshTask } from "../routing/refreshes.js";
import { linksOfSession } from "./links.js";
import type { Decide } from "../queue/attempt.js";
import type { CallHandler } from "../steps/perform.js";
import { Decision } from "../queue/outcomes.js";
import type { Services } from "../app/services.js";
import { hasDisconnected } from "../walks/accounts.sql.js";
import { writeLinks } from "./links.sql.js";
import { readCopy } from "./objects.sql.js";
import { takeListed } from "./pages.sql.js";
import { PRIORITY } from "../queue/choose.sql.js";
import { insertRefresh } from "./runs.sql.js";
import { markAwaited, type ClaimedRun } from "../queue/run.js";
import { writeCopy } from "./write.sql.js";
import { findChanged } from "../stripe/changes.js";
import { parseKind } from "../stripe/kinds.js";
import { completeObject, fetchObject, notFound } from "../stripe/objects.js";
import { isDeletable } from "../stripe/paths.js";
import type { ReadOptions } from "../stripe/reader.js";
import { codeOf } from "../util/errors.js";
import { at, isObject, type JsonObject } from "../util/json.js";
import { describeError } from "../util/text.js";
import { bringOtherSubscriptions } from "./other-subscriptions.js";
import { burstWatcher, pagerProgress, readPages } from "../walks/pager.js";
import { toWrite } from "./writes.js";

/** A refresh that must wait longer for the rate limit gives its place to other runs. */
const PATIENCE_MS = 2000;
/** Checkout makes a subscription's first invoice only after its payment. Until then, that looks like a payment of its own. */
const INVOICE_LAG_MS = 10_000;

/** Format 1 has the trigger "checkout", and `since` for `limited`. */
const follow = z
  .object({
    handler: z.string(),
    trigger: z.string().transform((trigger) => (trigger === "change" ? trigger : ("payment" as const))),
    since: z.number().optional(),
    limited: z.boolean().optional(),
    paidAt: z.number().optional(),
    replayed: z.boolean().optional(),
  })
  .transform(({ since, ...rest }): Follow => (since === undefined ? rest : limited(rest)));

const refreshTask = z.object({
  kind: z.string().transform(parseKind),
  follows: z.array(follow),
  gone: z.boolean(),
  search: z.boolean().default(false),
  expand: z.array(z.string()).default([]),
  /** The pager that has parked it. */
  pagedBy: z.number().optional(),
  /** Set for a pager's own run. */
  pages: pagerProgress.optional(),
});

export function executeRefresh(services: Services): CallHandler {
  const watchForBurst = burstWatcher(services);
  return async (run, context, { decide }) => {
    const task = refreshTask.parse(run.task);
    if (task.pages) {
      const finished = await readPages(services, run, task.kind, task.pages, context.signal);
      return finished || decide(new Decision("defer", "It has more pages to read."));
    }
    if (run.priority < PRIORITY.awaited && task.pagedBy === undefined) await watchForBurst(task.kind, run.account);
    const read = { account: run.account, patienceMs: PATIENCE_MS, signal: context.signal };
    try {
      await (task.search ? queueChanged(services, run, task, read) : refresh(services, run, task, read, decide));
    } catch (error) {
      // Another platform's key is refused in the same words, so a handler's run is dropped only on Stripe's own word.
      const revoked =
        codeOf(error) === "account_revoked" &&
        (task.follows.length === 0 || (await hasDisconnected(services.db, run.account)));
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
  const { kind, follows, gone } = task;
  const target = { kind, id: run.objectId ?? "", account: run.account };
  const expanded = [...new Set([...reader.expansionsOf(kind), ...(task.expand ?? [])])];
  const how = { read, follows, expanded, handlerSet: run.handlerSet };

  const listed = task.pagedBy === undefined ? undefined : await takeListed(db, run, target, expanded);
  const fetched = await (listed
    ? completeObject(reader, kind, listed.data, read, expanded)
    : fetchObject(reader, kind, target.id, read, expanded));
  if (fetched && fetched.deleted !== true) {
    if (kind === "subscription") await bringOtherSubscriptions(services, run, fetched, read, decide);
    if (kind === "checkout.session") {
      const links = linksOfSession(fetched);
      await writeLinks(db, run.account, links);
      if (run.priority === PRIORITY.awaited && fetched.mode === "subscription")
        await markAwaited(
          db,
          [],
          links.map(({ id }) => id),
        );
    }
    if (mayPrecedeItsInvoice(run, fetched, follows))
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
async function queueChanged(
  { db, reader, registry }: Services,
  run: ClaimedRun,
  task: RefreshTask,
  read: ReadOptions,
): Promise<void> {
  const envelope = readEnvelope(run.body ?? "");
  if (!envelope) return;
  for (const id of await findChanged(reader, envelope, task.kind, { ...read, account: envelope.account })) {
    const target = { kind: task.kind, id, account: run.account };
    await insertRefresh(
      db,
      run.handlerSet,
      target,
      { ...registry.refreshRun(target, { ...task, search: false }), priority: run.priority },
      run.id,
    );
  }
}

function mayPrecedeItsInvoice(run: ClaimedRun, object: JsonObject, follows: Follow[]): boolean {
  const likeASignUp =
    object.object === "payment_intent" && object.status === "succeeded" && object.setup_future_usage === "off_session";
  return (
    likeASignUp &&
    run.eventId !== null &&
    run.ageMs < INVOICE_LAG_MS &&
    follows.some(({ trigger }) => trigger === "payment")
  );
}
