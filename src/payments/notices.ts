import type { Services } from "../app/services.js";
import type { PaymentLinks } from "../copy/links.js";
import type { Attempt } from "../queue/attempt.js";
import { Decision } from "../queue/outcomes.js";
import type { NewRun } from "../queue/run.js";
import { ANY_CODE, NOTICE } from "../routing/chores.js";
import type { PaymentKind } from "../stripe/payment-rules.js";
import type { Payment } from "../stripe/payment.js";
import type { JsonObject } from "../util/json.js";
import { numberAt } from "./facts.js";
import { takenBackBy } from "./movements.js";
import { findActor, queueNotice } from "./notices.sql.js";

// A notice tells a person of something that no handler can put right. It is a run that is dead until it is dismissed.

export async function performNotice({ run }: Attempt): Promise<void> {
  const question = run.kind === "invoice" ? "bought_nothing" : "reversed";
  throw new Decision("ask", `${String(run.task?.text)} Then dismiss this.`, 0, { question });
}

/** `onRefund` and `onDisputeLost` do not hear that the money has come again. */
export async function noticeReversal(
  services: Services,
  account: string | null,
  kind: PaymentKind,
  cause: JsonObject,
): Promise<void> {
  const objectId = String(cause.id);
  if (takenBackBy(cause) !== 0 || services.registry.paymentFollowers(kind, account).some(({ whole }) => whole)) return;
  const actor = await findActor(services.db, objectId);
  if (!actor) return;
  const text =
    `"${actor.handler}" has handled ${objectId}, whose status has since become "${String(cause.status)}". ` +
    "Give back by hand what it took. onMoneyBack would do that for you.";
  await raise(services, { kind, objectId, account, customerId: actor.customerId }, text);
}

/** Whether an invoice was paid after its subscription had ended, for a period that had not. */
export async function boughtNothing(links: PaymentLinks, payment: Payment): Promise<boolean> {
  const { invoice, subscriptionId, items, paidAt, total } = payment;
  const buysTime = items.some(({ months, period }) => months > 0 && period && period.end > paidAt);
  if (!invoice || !subscriptionId || !buysTime || total === 0) return false;
  const timeOf = (field: string): number => numberAt(invoice, "status_transitions", field);
  const [paidSecond, wasWrittenOff] = [paidAt.getTime() / 1000, timeOf("marked_uncollectible_at") > 0];
  // What the first attempt collected at once was never open while a subscription could end. That saves a read.
  const openFor = paidSecond - (timeOf("finalized_at") || invoice.created);
  if (openFor < 60 && numberAt(invoice, "attempt_count") <= 1 && !wasWrittenOff) return false;
  const endedAt = numberAt(await links.object("subscription", subscriptionId, true), "ended_at") || Infinity;
  return endedAt < paidSecond || (endedAt === paidSecond && (wasWrittenOff || invoice.attempt_count > 1));
}

export function noticeBoughtNothing(services: Services, account: string | null, payment: Payment): Promise<void> {
  const { id, subscriptionId, customerId } = payment;
  const text =
    `${id} was paid after its subscription ${subscriptionId} had ended, so it has bought no access. ` +
    "Refund it, or give the customer a new subscription.";
  return raise(services, { kind: "invoice", objectId: id, account, customerId }, text);
}

async function raise(
  { db, newRuns }: Services,
  about: Pick<NewRun, "kind" | "objectId" | "account" | "customerId">,
  text: string,
): Promise<void> {
  const lane = `notice ${about.objectId}`;
  await queueNotice(db, { ...about, type: "notice", handler: NOTICE, topic: ANY_CODE, lane, task: { text } });
  newRuns.ring();
}
