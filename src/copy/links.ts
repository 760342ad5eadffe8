import type { Services } from "../app/services.js";
import { customerOf, referenceAt } from "../events/envelope.js";
import type { Kind } from "../stripe/kinds.js";
import { listWhole, type ListName, type ListParams } from "../stripe/lists.js";
import { fetchObject } from "../stripe/objects.js";
import type { ReadOptions } from "../stripe/reader.js";
import { at, textAt, type JsonObject } from "../util/json.js";
import { findStoredPayer, readLinks, writeLinks, type Link } from "./links.sql.js";
import { hasExpansions, readCopy } from "./objects.sql.js";
import { readSurvey } from "./surveys.js";

/** A Checkout Session can complete, and so come to name its subscription, until it expires. */
const CHECKOUT_SECONDS = 25 * 3600;

/** The Checkout Session that an object came from, if any. */
export interface Origin {
  sessionId: string | null;
  reference: string | null;
}

/** What made a PaymentIntent. One can pay several invoices. */
export interface Source {
  sessionId: string | null;
  invoiceIds: string[];
}

/** What a payment bought. The first is the purchase. */
export interface Bought {
  kind: Kind;
  id: string;
}

/** For one attempt: how objects belong together, from what is stored or else from Stripe, whose answer is kept. */
export class PaymentLinks {
  readonly #asked = new Map<string, Promise<JsonObject[]>>();

  constructor(
    private readonly services: Services,
    private readonly read: ReadOptions,
  ) {}

  /** The copy, where events keep one current and `fresh` is false. Otherwise what Stripe has now. */
  async object(kind: Kind, id: string, fresh = false): Promise<JsonObject | null> {
    const { reader } = this.services;
    const copy = !fresh && (await this.copy(kind, id));
    if (copy) return copy;
    const [object] = await this.#ask(`${kind} ${id}`, async () =>
      [(await fetchObject(reader, kind, id, this.read)) ?? []].flat(),
    );
    return object ?? null;
  }

  async copy(kind: Kind, id: string): Promise<JsonObject | null> {
    const { db, registry, reader } = this.services;
    const copy = registry.mirrored.has(kind) && (await readCopy(db, { kind, id, account: this.read.account }));
    return copy && hasExpansions(copy, reader.expansionsOf(kind)) ? copy.data : null;
  }

  /** The customer of the payment that a refund or dispute is about. */
  async payerOf(object: unknown): Promise<string | null> {
    const [chargeId, intentId] = [referenceAt(object, "charge"), referenceAt(object, "payment_intent")];
    const ids = [chargeId, intentId].flatMap((id) => id ?? []);
    const [id] = ids;
    if (!id) return null;
    const stored = await findStoredPayer(this.services.db, this.read.account, ids);
    if (stored) return stored;

    const { customerId } = await this.#remembered<{ customerId: string | null }>(id, "payer", async () => {
      // A restricted key that copies disputes need not be able to read charges.
      const payment = await this.object(chargeId ? "charge" : "payment_intent", id).catch((error: unknown) =>
        at(error, "statusCode") === 403 ? null : Promise.reject(error),
      );
      const payer = customerOf(null, payment);
      return { value: { customerId: payer }, customerId: payer, final: payment !== null };
    });
    return customerId;
  }

  /** `final` says that a PaymentIntent which nothing has made yet will stay that way. */
  sourceOf(intentId: string, customerId: string | null, final: boolean): Promise<Source> {
    return this.#remembered<Source>(intentId, "source", async () => {
      const [session] = await this.#list("checkout.session", { payment_intent: intentId });
      if (session)
        return {
          value: sourceFrom(session),
          customerId: customerOf(null, session),
          final: session.status === "complete",
        };
      const payments = await this.#list("invoice_payment", {
        payment: { type: "payment_intent", payment_intent: intentId },
      });
      const invoiceIds = payments.flatMap((payment) => referenceAt(payment, "invoice") ?? []).reverse();
      return { value: { sessionId: null, invoiceIds }, customerId, final: invoiceIds.length > 0 || final };
    });
  }

  /** The Checkout Session that made a subscription or a one-off invoice. */
  originOf(object: JsonObject): Promise<Origin> {
    const id = String(object.id);
    return this.#remembered<Origin>(id, "session", async () => {
      const { through = 0 } = await readSurvey(this.services.db, "checkout.session", this.read.account);
      // A survey may have found it since this looked. Otherwise, what is older than a survey came from no session.
      if (
        object.object === "subscription" &&
        Number(object.created) < Math.min(through, Date.now() / 1000) - CHECKOUT_SECONDS
      ) {
        const found = await readLinks<Origin>(this.services.db, this.read.account, "session", [id]);
        return { value: found.get(id) ?? originFrom(undefined), customerId: null, final: false };
      }
      const [session] =
        object.object === "subscription"
          ? await this.#list("checkout.session", { subscription: id })
          : await this.#sessionsOfInvoice(id);
      const final = session !== undefined || Number(object.created) < Date.now() / 1000 - CHECKOUT_SECONDS;
      return { value: originFrom(session), customerId: customerOf(null, object), final };
    });
  }

  /** Whether a Checkout Session with a reference has just made this subscription, or may be about to name it. */
  async awaitsCheckout(subscriptionId: string, customer: string): Promise<boolean> {
    const created = { gte: Math.floor(Date.now() / 1000) - CHECKOUT_SECONDS };
    return (await this.#list("checkout.session", { customer, created })).some(
      (session) =>
        session.client_reference_id &&
        session.mode === "subscription" &&
        (session.status === "open" || referenceAt(session, "subscription") === subscriptionId),
    );
  }

  /** What the payment behind a PaymentIntent, charge, refund or dispute bought. */
  async boughtBy(object: JsonObject): Promise<Bought[]> {
    const own = (kind: Kind): string | null => (object.object === kind ? String(object.id) : referenceAt(object, kind));
    const chargeId = own("charge");
    const intentId =
      own("payment_intent") ?? (chargeId && referenceAt(await this.object("charge", chargeId), "payment_intent"));
    if (!intentId) return chargeId ? [{ kind: "charge", id: chargeId }] : [];

    const settled = object.object === "refund" || object.object === "dispute";
    const { sessionId, invoiceIds } = await this.sourceOf(
      intentId,
      customerOf(null, object) ?? (await this.payerOf(object)),
      settled,
    );
    const invoices = invoiceIds.map((id): Bought => ({ kind: "invoice", id }));
    if (sessionId) return [{ kind: "checkout.session", id: sessionId }, ...invoices];
    return invoices.length > 0 ? invoices : [{ kind: "payment_intent", id: intentId }];
  }

  /** A subscription's first invoice was bought through its Checkout Session too. */
  async signUpOf(purchase: JsonObject): Promise<Bought[]> {
    const id = purchase.billing_reason === "subscription_create" && subscriptionOf(purchase);
    const { customer, created } = purchase;
    const origin = id && (await this.originOf({ id, object: "subscription", customer, created }));
    return origin && origin.sessionId ? [{ kind: "checkout.session", id: origin.sessionId }] : [];
  }

  /** The PaymentIntents of an invoice, newest first. */
  async intentsOf(invoice: string): Promise<string[]> {
    return (await this.paymentsOf(invoice)).flatMap(({ payment }) => referenceAt(payment, "payment_intent") ?? []);
  }

  paymentsOf(invoice: string): Promise<JsonObject[]> {
    return this.#list("invoice_payment", { invoice });
  }

  async refundsOf(charge: string): Promise<string[]> {
    return (await this.#list("refund", { charge })).map(({ id }) => String(id));
  }

  async #sessionsOfInvoice(invoice: string): Promise<JsonObject[]> {
    const [intentId] = await this.intentsOf(invoice);
    return intentId ? this.#list("checkout.session", { payment_intent: intentId }) : [];
  }

  async #remembered<Value>(
    id: string,
    name: Link["name"],
    ask: () => Promise<{ value: Value; customerId: string | null; final: boolean }>,
  ): Promise<Value> {
    const { db, reader } = this.services;
    const known = (await readLinks<Value>(db, this.read.account, name, [id])).get(id);
    if (known) return known;
    const { value, customerId, final } = await ask();
    if (final && reader.hasKey) await writeLinks(db, this.read.account, [{ id, name, customerId, value }]);
    return value;
  }

  #list<Name extends ListName>(name: Name, params: ListParams[Name]): Promise<JsonObject[]> {
    return this.#ask(JSON.stringify([name, params]), () => listWhole(this.services.reader, name, params, this.read));
  }

  /** Without an API key, nothing is found. */
  #ask(question: string, ask: () => Promise<JsonObject[]>): Promise<JsonObject[]> {
    const answer = this.#asked.get(question) ?? (this.services.reader.hasKey ? ask() : Promise.resolve([]));
    this.#asked.set(question, answer);
    return answer;
  }
}

/** What a complete Checkout Session tells of the objects that it made. */
export function linksOfSession(session: JsonObject): Link[] {
  if (session.status !== "complete") return [];
  const link = (field: string, name: Link["name"], value: unknown): Link[] => {
    const id = referenceAt(session, field);
    return id ? [{ id, name, value, customerId: customerOf(null, session) }] : [];
  };
  return [
    ...link("payment_intent", "source", sourceFrom(session)),
    ...link("subscription", "session", originFrom(session)),
    ...link("invoice", "session", originFrom(session)),
  ];
}

/** Before the basil release of the API, an invoice named its subscription directly. */
export function subscriptionOf(object: unknown): string | null {
  return (
    referenceAt(at(object, "parent", "subscription_details"), "subscription") ?? referenceAt(object, "subscription")
  );
}

function sourceFrom(session: JsonObject): Source {
  return { sessionId: String(session.id), invoiceIds: [referenceAt(session, "invoice") ?? []].flat() };
}

function originFrom(session: JsonObject | undefined): Origin {
  return { sessionId: textAt(session, "id"), reference: textAt(session, "client_reference_id") };
}
