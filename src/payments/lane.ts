import type { Services } from "../app/services.js";
import { PaymentLinks } from "../copy/links.js";
import { givePaymentToCustomer } from "../copy/links.sql.js";
import { customerOf, paymentOf, referenceAt } from "../events/envelope.js";
import type { Decide } from "../queue/attempt.js";
import { Decision } from "../queue/outcomes.js";
import type { ClaimedRun } from "../queue/run.js";
import { within } from "../util/async.js";

/** An `on` handler must not depend on Stripe's API, so the question is given up after this long. */
const ASK_MS = 2000;

/**
 * One payment has one lane. A refund or dispute may name only its payment, so before its run first starts, the run
 * moves to the lane of that payment's customer.
 */
export async function moveToPayersLane(
  services: Services,
  run: ClaimedRun,
  object: unknown,
  decide: Decide,
): Promise<void> {
  const payment = paymentOf(null, object);
  if (!payment || !referenceAt(object, "charge") || customerOf(null, object) || run.attempts > 1) return;

  const links = new PaymentLinks(services, { account: run.account, patienceMs: ASK_MS });
  const customer = run.customerId ?? (await within(ASK_MS, "Asking Stripe", links.payerOf(object)).catch(() => null));
  if (!customer) return;
  const lane = `lane ${customer}`;
  await givePaymentToCustomer(services.db, payment, customer, { from: `lane ${payment}`, to: lane });
  decide(new Decision("defer", "It belongs in its customer's lane.", 0, { lane }));
}
