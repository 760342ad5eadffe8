import type { Services } from "../app/services.js";
import type { PaymentLinks } from "../copy/links.js";
import { writeLinks } from "../copy/links.sql.js";
import { customerOf, referenceAt } from "../events/envelope.js";
import { notFound } from "../stripe/objects.js";
import { PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import {
  intentIdsOf,
  numberAt,
  partOfCharge,
  partOfIntent,
  takenByStripe,
  type Part,
  type PaymentObjects,
} from "./facts.js";
import { paymentsOfTheirOwn } from "./record.sql.js";

/**
 * A payment's objects, or why there are none. `"under way"` is a payment that may still be completed. `"undecided"`
 * has been paid, and an open Checkout Session may be about to say what for.
 */
export type Found = PaymentObjects | "none" | "under way" | "undecided";

/** Goes from any of Stripe's objects to the payment that it belongs to. */
export class PaymentFinder {
  constructor(
    private readonly services: Services,
    private readonly links: PaymentLinks,
  ) {}

  /** A PaymentIntent or charge gives a payment only if it is one of its own. */
  async find(kind: PaymentKind, object: JsonObject): Promise<Found> {
    if (kind === "credit_note") return this.#ofInvoice(await this.#paid("invoice", referenceAt(object, "invoice")));
    if (PAYMENT_RULES[kind].direction === "back") return this.#ofMoneyBack(object);
    if (!PAYMENT_RULES[kind].isPaid(object)) return "none";
    if (kind === "checkout.session") return this.#ofSession(object);
    if (kind === "invoice") return this.#ofInvoice(object);
    if (kind === "charge") return object.payment_intent || object.invoice ? "none" : this.#ofCharge(String(object.id));
    const maker = await this.makerOf(object);
    return maker === "nothing" ? this.#ofOwnIntent(String(object.id)) : maker === "undecided" ? maker : "none";
  }

  /** The payment that gets what goes back from a PaymentIntent which an invoice has: the first that it was part of. */
  async ownerOf(intentId: string): Promise<{ id: string | undefined; shared: boolean }> {
    const [invoices, own] = await Promise.all([
      this.links.invoicesOf(intentId),
      paymentsOfTheirOwn(this.services.db, [intentId]),
    ]);
    return own.some(({ unread }) => !unread)
      ? { id: intentId, shared: false }
      : { id: invoices[0], shared: invoices.length > 1 };
  }

  async #ofMoneyBack(cause: JsonObject): Promise<Found> {
    const chargeId = referenceAt(cause, "charge");
    const intentId =
      referenceAt(cause, "payment_intent") ??
      (chargeId && referenceAt(await this.links.charge(chargeId), "payment_intent"));
    if (!intentId) return chargeId ? this.#ofCharge(chargeId) : "none";

    const intent = await this.links.intent(intentId);
    if (intent.status !== "succeeded") return intent.status === "canceled" ? "none" : "under way";
    const maker = await this.makerOf(intent);
    if (maker === "undecided") return maker;
    if (maker === "nothing") return this.#ofOwnIntent(intentId);
    if (maker.sessionId) return this.#ofSession(await this.#paid("checkout.session", maker.sessionId));
    const { id = maker.invoiceIds[0] } = await this.ownerOf(intentId);
    return id === intentId ? this.#ofOwnIntent(intentId) : this.#ofInvoice(await this.#paid("invoice", id));
  }

  /** Checkout takes a sign-up's money first. Until the session completes, nothing says whose that money is. */
  async makerOf(intent: JsonObject) {
    const [id, customer] = [String(intent.id), customerOf(null, intent)];
    const hasMetadata = Object.keys(Object(intent.metadata)).length > 0;
    // In this order, or the session could complete between the two questions.
    const mayBeSignUp =
      intent.setup_future_usage === "off_session" &&
      !hasMetadata &&
      !(await this.links.knownMakerOf(id)) &&
      (await this.links.sessionsOpenAt(Number(intent.created))).some(
        (session) => session.mode === "subscription" && (customerOf(null, session) ?? customer) === customer,
      );
    const source = await this.links.sourceNow(id, customer, !mayBeSignUp);
    if (source.sessionId || source.invoiceIds.length > 0) return source;
    return mayBeSignUp || source.isSignUp ? "undecided" : "nothing";
  }

  async #ofOwnIntent(id: string): Promise<Found> {
    return { session: null, invoice: null, parts: [partOfIntent(await this.links.intent(id))] };
  }

  async #ofCharge(id: string): Promise<Found> {
    const charge = await this.links.charge(id);
    const invoiceId = referenceAt(charge, "invoice");
    if (invoiceId) return this.#ofInvoice(await this.#paid("invoice", invoiceId));
    return PAYMENT_RULES.charge.isPaid(charge)
      ? { session: null, invoice: null, parts: [partOfCharge(charge)] }
      : "none";
  }

  async #ofSession(session: JsonObject, known?: JsonObject): Promise<Found> {
    if (!PAYMENT_RULES["checkout.session"].isPaid(session)) return session.status === "expired" ? "none" : "under way";
    const [invoiceId, intentId] = [referenceAt(session, "invoice"), referenceAt(session, "payment_intent")];
    if (session.mode === "subscription")
      return invoiceId
        ? this.#ofInvoice(await this.#paid("invoice", invoiceId), session)
        : { session, invoice: null, parts: [] };

    const [intent, invoice] = await Promise.all([
      intentId ? this.links.intent(intentId) : null,
      known ?? (invoiceId ? this.links.object("invoice", invoiceId) : null),
    ]);
    // Several captures are one payment, once the last is made.
    if (intent?.status === "requires_capture") return "under way";
    const asked = numberAt(session, "amount_total");
    return { session, invoice, parts: intent ? [partOfIntent(intent)] : partsOfUnknown(asked) };
  }

  async #ofInvoice(invoice: JsonObject, signUp?: JsonObject): Promise<Found> {
    if (invoice.status !== "paid") return invoice.status === "void" ? "none" : "under way";
    const isOneOff = !signUp && !textAt(invoice, "billing_reason")?.startsWith("subscription");
    const { sessionId } = isOneOff ? await this.links.originOf(invoice) : {};
    const order = sessionId && (await this.#paid("checkout.session", sessionId));
    if (order && order.mode !== "subscription") return this.#ofSession(order, invoice);
    if (isOneOff && !order && (await this.links.mayBeOfFreeOrder(invoice))) return "undecided";

    const [parts, [origin]] = await Promise.all([this.#partsOf(invoice), signUp ? [] : this.links.signUpOf(invoice)]);
    const value = { sessionId: null, invoiceIds: [String(invoice.id)] };
    const customerId = customerOf(null, invoice);
    const sources = intentIdsOf(parts).map((id) => ({ id, name: "source" as const, customerId, value }));
    await writeLinks(this.services.db, this.links.account, sources);
    const session = signUp ?? (origin ? await this.links.object("checkout.session", origin.id) : null);
    return { session, invoice, parts };
  }

  /** `amount_paid` also counts what was paid outside Stripe. */
  async #partsOf(invoice: JsonObject): Promise<Part[]> {
    const paid = numberAt(invoice, "amount_paid");
    if (paid === 0) return [];
    // Before the basil release of the API, an invoice names its PaymentIntent.
    const named = referenceAt(invoice, "payment_intent");
    const intent = named && (await this.links.intent(named));
    if (intent && intent.amount_received === paid) return [partOfIntent(intent)];

    const payments = await this.links.paymentsOf(String(invoice.id));
    if (payments.length === 0) return partsOfUnknown(invoice.paid_out_of_band ? 0 : paid);
    return Promise.all(
      takenByStripe(payments).map(async ({ payment, amount_paid }) => {
        const expanded = at(payment, "payment_intent");
        const intentId = referenceAt(payment, "payment_intent");
        if (!intentId) return partOfCharge(await this.links.charge(referenceAt(payment, "charge") ?? ""), amount_paid);
        return partOfIntent(isObject(expanded) ? expanded : await this.links.intent(intentId), amount_paid ?? paid);
      }),
    );
  }

  /** A copy that is not paid may only be late. */
  async #paid(kind: PaymentKind, id: string | null | undefined): Promise<JsonObject> {
    const copy = await this.links.copy(kind, id ?? "");
    const object = copy && PAYMENT_RULES[kind].isPaid(copy) ? copy : await this.links.object(kind, id ?? "", true);
    if (!object) throw notFound(kind, id ?? null);
    return object;
  }
}

/** For an object that says it was paid, and names nothing that paid it. */
function partsOfUnknown(amount: number): Part[] {
  return amount > 0 ? [{ amount, intent: null, charge: null }] : [];
}
