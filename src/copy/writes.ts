import { stringify } from "safe-stable-stringify";
import type { Services } from "../app/services.js";
import { customerOf, defaultLane, emailOf, paymentOf } from "../events/envelope.js";
import { routeOfFollower, WHOLE_ONLY, type Follower, type Target } from "../routing/refreshes.js";
import { isKind } from "../stripe/kinds.js";
import { isPaymentKind, PAYMENT_RULES } from "../stripe/payment-rules.js";
import type { ReadOptions } from "../stripe/reader.js";
import { isObject, type JsonObject } from "../util/json.js";
import { asUuid, digest } from "../util/text.js";
import { PaymentLinks } from "./links.js";
import type { CopyWrite, FollowerRun, PaymentRun } from "./write.sql.js";

/** Stripe signs these links afresh for each read, also in an expanded object. */
const VOLATILE = new Set(["hosted_invoice_url", "invoice_pdf", "receipt_url", "pdf"]);

/** Equal for two reads of an object that has not changed. */
export function fingerprintOf(object: JsonObject): string {
  function steady(this: JsonObject, field: string, value: unknown): unknown {
    return VOLATILE.has(field) && (this === object || "object" in this) ? undefined : value;
  }
  return asUuid(digest(stringify(object, steady) ?? ""));
}

/** An object that is embedded in another, as a price is in a subscription, changes with no event of the outer one. */
export function ownStateOf(object: JsonObject): string {
  const isEmbedded = (value: unknown): value is JsonObject =>
    value !== object && isObject(value) && (isKind(value.object) || value.object === "plan");
  return fingerprintOf(
    JSON.parse(JSON.stringify(object, (_, value: unknown) => (isEmbedded(value) ? value.id : value))),
  );
}

/** The last time at which an object itself says that something happened to it, in Unix seconds. */
export function lastKnownChange({ created, canceled_at, ended_at }: JsonObject): number {
  return Math.max(0, ...[created, canceled_at, ended_at].filter((time) => typeof time === "number"));
}

interface Reading {
  read: ReadOptions;
  deleted?: boolean;
  /** Those that follow changes get a run. The runs of payment handlers must be given. */
  followers?: Follower[];
  paymentRuns?: PaymentRun[];
  /** Default: what this code expands. */
  expanded?: string[];
}

/** What to write for an object as it was read, with the runs that may follow. */
export async function toWrite(services: Services, target: Target, data: JsonObject, how: Reading): Promise<CopyWrite> {
  const { reader } = services;
  const { kind, id } = target;
  const { deleted = false, followers = [], paymentRuns = [], expanded = reader.expansionsOf(kind) } = how;
  const links = new PaymentLinks(services, how.read);
  const moneyBack = isPaymentKind(kind) && PAYMENT_RULES[kind].direction === "back";
  const payer = paymentRuns.find((run) => run.customerId)?.customerId;
  const customerId = customerOf(kind, data) ?? payer ?? (moneyBack ? await links.payerOf(data) : null);
  const lane = `lane ${defaultLane({ customerId, paymentIntentId: paymentOf(kind, data), objectId: id })}`;

  const changes = followers.filter(({ type }) => type === "change");
  const asked: Omit<FollowerRun & Partial<PaymentRun>, "topic" | "lane">[] = [
    ...changes.map((follower) => ({ ...follower, time: lastKnownChange(data) })),
    ...paymentRuns,
  ];
  const runs = asked.map((run): FollowerRun => {
    const route = routeOfFollower(run, { ...target, kind: run.wholeOnly ? WHOLE_ONLY : (run.kind ?? kind) });
    return { ...run, ...route, lane };
  });
  const fingerprint = fingerprintOf(deleted ? { deleted } : data);
  const { keyDigest } = reader;
  return {
    ...target,
    data,
    deleted,
    fingerprint,
    keyDigest,
    expanded,
    customerId,
    email: emailOf(data),
    followers: runs,
  };
}
