import type { Services } from "../app/services.js";
import type { PaymentLinks } from "../copy/links.js";
import { referenceAt } from "../events/envelope.js";
import { fetchObject } from "../stripe/objects.js";
import { signUpInvoiceOf } from "../stripe/payment-rules.js";
import { BEFORE_BASIL } from "../stripe/versions.js";
import { at, isObject, type JsonObject } from "../util/json.js";
import { numberAt } from "./facts.js";
import { entriesOf } from "./items.js";

/**
 * Reads a Checkout Session, and tells `links` the rest of its payment, in the time of one read. What does not come
 * whole and final is left out, and is read when it is needed. `shown` is the session in its event, if any.
 */
export async function readSession(
  { reader }: Services,
  links: PaymentLinks,
  id: string,
  expanded: string[],
  shown: JsonObject,
): Promise<JsonObject | null> {
  // A field that the copy expands must keep exactly that shape.
  const brought = [
    { field: "payment_intent", path: "payment_intent.latest_charge.balance_transaction" },
    ...(reader.expansionsOf("invoice").length === 0 ? [{ field: "invoice", path: "invoice" }] : []),
  ].filter(({ field }) => !expanded.some((path) => path.split(".")[0] === field));
  const paths = brought.map(({ path }) => path);

  // A sign-up's charge is too deep to expand. Before the basil release of the API, its invoice names what paid it.
  const signUp = !BEFORE_BASIL && shown.payment_status === "paid" && shown.amount_total !== 0 && signUpInvoiceOf(shown);
  const [session, payments] = await Promise.all([
    fetchObject(reader, "checkout.session", id, links.read, expanded, paths),
    signUp ? links.again().paymentsOf(signUp).catch(none) : [],
  ]);
  if (!session) return null;

  const { payment_intent: intent, invoice }: JsonObject = Object.fromEntries(
    brought.map(({ field }) => [field, session[field]]),
  );
  if (isObject(intent) && intent.status === "succeeded" && isObject(intent.latest_charge)) links.knowIntent(intent);
  if (isObject(invoice) && invoice.status === "paid" && at(invoice, "lines", "has_more") === false) {
    links.know("invoice", invoice);
    if (signUp === invoice.id && areAll(payments, invoice)) links.knowPayments(String(invoice.id), payments);
  }
  for (const { price } of entriesOf(session, "line_items"))
    if (isObject(price) && price.recurring !== undefined) links.know("price", price);

  for (const { field } of brought) if (isObject(session[field])) session[field] = referenceAt(session, field);
  return session;
}

/** The two reads overlap, so the list may be from before the invoice was paid. Then some of its money is missing. */
function areAll(payments: JsonObject[], invoice: JsonObject): boolean {
  const paid = payments.filter(({ status }) => status === "paid");
  return paid.reduce((sum, one) => sum + numberAt(one, "amount_paid"), 0) === invoice.amount_paid;
}

function none(): JsonObject[] {
  return [];
}
