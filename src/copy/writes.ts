import { stringify } from "safe-stable-stringify";
import { customerOf, emailOf, referenceAt } from "../events/envelope.js";
import { defaultLane } from "../events/lanes.js";
import type { Follow, Target } from "../handlers/refreshes.js";
import type { Services } from "../services.js";
import type { CopyWrite, FollowerRun } from "../store/objects.js";
import type { JsonObject } from "../util/json.js";
import { asUuid, digest } from "../util/text.js";

/** Stripe signs these links afresh for each read. */
const VOLATILE = new Set(["hosted_invoice_url", "invoice_pdf", "receipt_url", "pdf"]);

/** Equal for two reads of an object that has not changed. */
export function fingerprintOf(object: JsonObject): string {
  const steady = Object.entries(object).filter(([field]) => !VOLATILE.has(field));
  return asUuid(digest(stringify(Object.fromEntries(steady)) ?? ""));
}

/** What to write for an object as it was read, with the runs that may follow. */
export function toWrite(
  { db, reader, registry }: Services,
  target: Target,
  data: JsonObject,
  {
    deleted = false,
    follows = [],
    handlerSet = registry.set.id,
  }: { deleted?: boolean; follows?: Follow[]; handlerSet?: string | null } = {},
): CopyWrite {
  const customerId = customerOf(target.kind, data);
  const lane = `lane ${defaultLane({ customerId, paymentIntentId: referenceAt(data, "payment_intent"), objectId: target.id })}`;

  const followers = follows.flatMap(({ handler, trigger, since, replayed }): FollowerRun[] => {
    if (since !== undefined && !(Number(data.created) >= since)) return [];
    if (trigger === "change") return [{ handler, lane, replayed }];
    return !deleted && isPaid(data)
      ? [{ handler, lane, replayed, once: digest("checkout", db.livemode, handler, target.id) }]
      : [];
  });
  const fingerprint = fingerprintOf(deleted ? { deleted } : data);
  return {
    ...target,
    data,
    deleted,
    fingerprint,
    keyDigest: reader.keyDigest,
    handlerSet,
    customerId,
    email: emailOf(data),
    followers,
  };
}

/** An allowlist, because Stripe can add statuses. A delayed payment is `complete` while still `unpaid`. */
function isPaid({ status, payment_status, mode }: JsonObject): boolean {
  return (
    status === "complete" && (payment_status === "paid" || payment_status === "no_payment_required") && mode !== "setup"
  );
}
