import { customerOf, referenceAt } from "../events/envelope.js";
import type { Kind } from "../stripe/kinds.js";
import { ifForbidden } from "../stripe/refusals.js";
import { at, textAt, type JsonObject } from "../util/json.js";
import { findStoredPayer, readLinks, writeLinks, type Link } from "./links.sql.js";
import { Reads } from "./reads.js";
import { readSurvey } from "./surveys.js";

/** A Checkout Session can complete, and so come to name its subscription, until it expires. */
const CHECKOUT_SECONDS = 25 * 3600;
/** It names its subscription a moment after that is made. Whatever needs the session waits this long for it. */
export const CHECKOUT_LAG_MS = 3000;

/** The Checkout Session that an object came from, if any. */
export interface Origin {
  sessionId: string | null;
  reference: string | null;
  /** Missing in what 0.2.0 stored. */
  metadata?: Record<string, string>;
}

/** What made a PaymentIntent. One can pay several invoices. */
export interface Source {
  sessionId: string | null;
  invoiceIds: string[];
  /** A subscription's Checkout Session has made it, and has no invoice yet. */
  isSignUp?: boolean;
}

/** One that is `final` cannot change, and is kept. */
interface Answer<Value> {
  value: Value;
  customerId: string | null;
  final: boolean;
}

/** What a payment bought. The first is the purchase. */
export interface Bought {
  kind: Kind;
  id: string;
}

/** For one attempt: how objects belong together, from what is stored or else from Stripe, whose answer is kept. */
export class PaymentLinks extends Reads {
  /** The same without the answers so far. */
  again(): PaymentLinks {
    return new PaymentLinks(this.services, this.read);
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
      const payment = await this.object(chargeId ? "charge" : "payment_intent", id).catch(ifForbidden(null));
      const payer = customerOf(null, payment);
      return { value: { customerId: payer }, customerId: payer, final: payment !== null };
    });
    return customerId;
  }

  /** `final` says that a PaymentIntent which nothing has made yet will stay that way. */
  sourceOf(intentId: string, customerId: string | null, final: boolean): Promise<Source> {
    return this.#remembered<Source>(intentId, "source", () => this.#askSource(intentId, customerId, final));
  }

  /** The same, but it asks again about one that nothing had made: an invoice can have come since. */
  async sourceNow(intentId: string, customerId: string | null, final: boolean): Promise<Source> {
    return (
      (await this.knownMakerOf(intentId)) ??
      this.#remember(intentId, "source", await this.#askSource(intentId, customerId, final))
    );
  }

  /** The Checkout Session or the invoices that are known to have made a PaymentIntent. It asks nothing of Stripe. */
  async knownMakerOf(intentId: string): Promise<Source | null> {
    const source = (await readLinks<Source>(this.services.db, this.read.account, "source", [intentId])).get(intentId);
    return source && (source.sessionId || source.invoiceIds.length > 0) ? source : null;
  }

  async #askSource(intentId: string, customerId: string | null, final: boolean): Promise<Answer<Source>> {
    const [session] = await this.list("checkout.session", { payment_intent: intentId });
    if (session && session.mode !== "subscription")
      return {
        value: sourceFrom(session),
        customerId: customerOf(null, session),
        final: session.status === "complete",
      };
    const invoiceIds = await this.invoicesOf(intentId);
    const isSignUp = session && invoiceIds.length === 0 ? true : undefined;
    return {
      value: { sessionId: null, invoiceIds, isSignUp },
      customerId,
      final: invoiceIds.length > 0 || (final && !session),
    };
  }

  /** The invoices that a PaymentIntent pays now, oldest first. */
  async invoicesOf(intentId: string): Promise<string[]> {
    const payments = await this.list("invoice_payment", {
      payment: { type: "payment_intent", payment_intent: intentId },
    });
    return payments.flatMap((one) => (one.status !== "canceled" && referenceAt(one, "invoice")) || []).reverse();
  }

  /** The Checkout Sessions that were open at this time, and still are. */
  sessionsOpenAt(time: number): Promise<JsonObject[]> {
    return this.list("checkout.session", { status: "open", created: { gte: time - CHECKOUT_SECONDS, lte: time } });
  }

  /** Whether a free order, which has no PaymentIntent to find it by, may be about to name this invoice. */
  async mayBeOfFreeOrder(invoice: JsonObject): Promise<boolean> {
    return (await this.#sessionsBefore(invoice)).some(
      (session) =>
        session.status === "open" && session.amount_total === 0 && at(session, "invoice_creation", "enabled") === true,
    );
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
          ? await this.list("checkout.session", { subscription: id })
          : await this.#sessionsOfInvoice(object);
      const final = session !== undefined || Number(object.created) < Date.now() / 1000 - CHECKOUT_SECONDS;
      return { value: originFrom(session), customerId: customerOf(null, object), final };
    });
  }

  /**
   * Whether a Checkout Session with a reference or metadata may be about to name this subscription. One that makes its
   * own customer names none until it completes, so only a look at all open sessions finds it.
   */
  async awaitsCheckout(subscription: JsonObject, customer: string | null, among: "own" | "all"): Promise<boolean> {
    if ((await this.originOf(subscription)).sessionId) return false;
    const time = Number(subscription.created);
    const sessions =
      among === "own" && customer
        ? await this.list("checkout.session", { customer, created: { gte: time - CHECKOUT_SECONDS } })
        : await this.sessionsOpenAt(time);
    return sessions.some(
      (session) =>
        mayNameAUser(session) &&
        (referenceAt(session, "customer") ?? customer) === customer &&
        (session.status === "open" || referenceAt(session, "subscription") === subscription.id),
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
    return intentsIn(await this.paymentsOf(invoice));
  }

  async #sessionsOfInvoice(invoice: JsonObject): Promise<JsonObject[]> {
    const [intentId] = await this.intentsOf(String(invoice.id));
    if (intentId) return this.list("checkout.session", { payment_intent: intentId });
    return (await this.#sessionsBefore(invoice)).filter((session) => referenceAt(session, "invoice") === invoice.id);
  }

  /** For an invoice that asks for nothing: its customer's sessions that can have made it. */
  async #sessionsBefore(invoice: JsonObject): Promise<JsonObject[]> {
    const [customer, time] = [referenceAt(invoice, "customer"), Number(invoice.created)];
    if (!customer || invoice.total !== 0) return [];
    return this.list("checkout.session", { customer, created: { gte: time - CHECKOUT_SECONDS, lte: time } });
  }

  async #remembered<Value>(id: string, name: Link["name"], ask: () => Promise<Answer<Value>>): Promise<Value> {
    const known = (await readLinks<Value>(this.services.db, this.read.account, name, [id])).get(id);
    return known ?? this.#remember(id, name, await ask());
  }

  async #remember<Value>(id: string, name: Link["name"], { value, customerId, final }: Answer<Value>): Promise<Value> {
    const { db, reader } = this.services;
    if (final && reader.hasKey) await writeLinks(db, this.read.account, [{ id, name, customerId, value }]);
    return value;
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
    ...(session.mode === "subscription" ? [] : link("payment_intent", "source", sourceFrom(session))),
    ...link("subscription", "session", originFrom(session)),
    ...link("invoice", "session", originFrom(session)),
  ];
}

/** The PaymentIntents that these invoice payments name. */
export function intentsIn(payments: JsonObject[]): string[] {
  return payments.flatMap(({ payment }) => referenceAt(payment, "payment_intent") ?? []);
}

/** Whether a Checkout Session makes a subscription, and has anything to say about its user. */
function mayNameAUser({ mode, client_reference_id, metadata }: JsonObject): boolean {
  return mode === "subscription" && (Boolean(client_reference_id) || Object.keys(Object(metadata)).length > 0);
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
  return {
    sessionId: textAt(session, "id"),
    reference: textAt(session, "client_reference_id"),
    metadata: Object(session?.metadata),
  };
}
