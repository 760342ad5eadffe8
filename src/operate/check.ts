import type { Services } from "../app/services.js";
import { PaymentLinks } from "../copy/links.js";
import { queueRefresh } from "../copy/queue.js";
import { unlessHistory } from "../routing/refreshes.js";
import { patientRead } from "../stripe/listing.js";
import { PAYMENT_RULES } from "../stripe/payment-rules.js";
import { trackAgain } from "../subscribers/track.js";
import { entriesOfPayment } from "./money.sql.js";
import { findSubscriptions } from "./subscribers.sql.js";

// A person has asked whether Stripe knows more. Each of these queues refreshes, and resolves to how many.

/** The payment's refresh also finds new movements, and the reversal of old ones. */
export async function checkPayment(services: Services, id: string): Promise<number> {
  services.reader.requireKey("Checking a payment");
  const entries = await entriesOfPayment(services.db, id);
  let queued = 0;
  for (const { kind, id: own, account } of entries) {
    const followers = services.registry.paymentFollowers(kind, account).map(unlessHistory);
    if (followers.length === 0) continue;
    // A reversal has the id of its cause, and a number.
    const objectId = PAYMENT_RULES[kind].direction === "back" ? own.replace(/-\d+$/, "") : own;
    await queueRefresh(services, { kind, id: objectId, account }, { followers });
    queued++;
  }
  return queued;
}

/** Those that give access now, and all that the user's customers have at Stripe and have not canceled. */
export async function checkSubscriber(services: Services, userId: string, signal: AbortSignal): Promise<number> {
  services.reader.requireKey("Checking a subscriber");
  const known = await findSubscriptions(services.db, { userId }, 100);
  const accounts = new Map(known.filter(({ access }) => access).map(({ id, account }) => [id, account]));
  for (const [customer, account] of new Map(known.map((one) => [one.customerId, one.account]))) {
    const links = new PaymentLinks(services, patientRead(account, signal));
    for (const { id } of customer ? await links.list("subscription", { customer }) : [])
      accounts.set(String(id), account);
  }
  for (const [id, account] of accounts) await trackAgain(services, account, id);
  return accounts.size;
}
