import { z } from "zod";
import { referenceAt } from "../events/envelope.js";
import type { Runner } from "../run/attempt.js";
import type { Services } from "../services.js";
import { hasDisconnected } from "../store/accounts.js";
import { readCopy, writeCopy } from "../store/objects.js";
import { parseKind } from "../stripe/kinds.js";
import { fetchObject, notFound } from "../stripe/objects.js";
import { isDeletable } from "../stripe/paths.js";
import { codeOf } from "../util/errors.js";
import { at, isObject } from "../util/json.js";
import { copySubscriptionsOf } from "./other-subscriptions.js";
import { toWrite } from "./writes.js";

/** A refresh that must wait longer for the rate limit gives its place to other runs. */
const PATIENCE_MS = 2000;

/** Format 1 has the trigger "checkout". */
const refreshTask = z.object({
  kind: z.string().transform(parseKind),
  follows: z.array(
    z.object({
      handler: z.string(),
      trigger: z.enum(["change", "payment"]).or(z.literal("checkout").transform(() => "payment" as const)),
      since: z.number().optional(),
      replayed: z.boolean().optional(),
    }),
  ),
  gone: z.boolean(),
});

/** Fetches and writes while it holds the object's lane, so a slow fetch cannot overwrite a newer one. */
export function executeRefresh(services: Services): Runner["execute"] {
  const { db, reader } = services;
  return async (run, { signal, skip }) => {
    const { kind, follows, gone } = refreshTask.parse(run.task);
    const target = { kind, id: run.objectId ?? "", account: run.account };
    const how = { follows, handlerSet: run.handlerSet };

    const read = { account: run.account, patienceMs: PATIENCE_MS, signal };
    const fetched = await fetchObject(reader, kind, target.id, read).catch(async (error: Error) => {
      // Another platform's key is refused in the same words, so a handler's run is dropped only on Stripe's own word.
      const revoked =
        codeOf(error) === "account_revoked" && (follows.length === 0 || (await hasDisconnected(db, run.account)));
      return revoked ? skip(error.message) : Promise.reject(error);
    });
    if (fetched && fetched.deleted !== true) {
      const customer = kind === "subscription" && referenceAt(fetched, "customer");
      if (customer && !(await readCopy(db, target))) await copySubscriptionsOf(services, customer, read);
      if (!(await writeCopy(db, run, toWrite(services, target, fetched, how)))) skip("Its customer has been erased.");
      return;
    }

    // Another account's key gets a 404 too, so that alone proves a deletion only to the key that saw the object.
    const copy = await readCopy(db, target);
    if (!fetched && !gone && copy?.keyDigest !== reader.keyDigest) {
      if (!isDeletable(kind)) throw notFound(kind, target.id);
      skip(`Stripe has no ${kind} ${target.id} for this API key, which has never seen it.`);
    }
    const snapshot = at(JSON.parse(run.body ?? "null"), "data", "object");
    const last = copy?.data ?? (isObject(snapshot) ? snapshot : { id: target.id, object: kind });
    await writeCopy(db, run, toWrite(services, target, last, { ...how, deleted: true }));
  };
}
