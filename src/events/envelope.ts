import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import { storable } from "../util/text.js";

export type Format = "snapshot" | "thin";

/** What the inbox needs to know about an event, in either format and any API version. */
export interface Envelope {
  id: string;
  type: string;
  format: Format;
  created: Date;
  /** Null in the oldest events. */
  livemode: boolean | null;
  apiVersion: string | null;
  /** The connected account, or the `Stripe-Context` path, that the event comes from. */
  account: string | null;
  /** The object's kind, which the event's type does not always name: `charge.dispute.created` holds a `dispute`. */
  kind: string | null;
  objectId: string | null;
  customerId: string | null;
  /** The other id of a customer that is modelled as an account. */
  customerAccount: string | null;
  /** For a refund or dispute of a charge that has no PaymentIntent, the charge. */
  paymentIntentId: string | null;
  email: string | null;
  /** A Checkout Session's `client_reference_id`. */
  reference: string | null;
  /** The event as parsed. */
  event: JsonObject;
}

/** Stripe's ids stay under 256 characters. Anything much longer would not fit an index. */
const MAX_ID_LENGTH = 512;
const LAST_DATE = Date.UTC(9999, 0);

/** Null when the body is not an event. Only `id`, `type` and `created` have been in every version. */
export function readEnvelope(body: string): Envelope | null {
  const event = parse(body);
  const id = idAt(event, "id");
  const type = idAt(event, "type");
  const created = dateOf(at(event, "created"));
  if (!isObject(event) || !id || !type || !created) return null;

  const format = event.object === "v2.core.event" ? "thin" : "snapshot";
  // A payment method or a price also has an id, a type and a creation time.
  if (format === "snapshot" && (event.object ?? "event") !== "event") return null;

  const object = format === "thin" ? event.related_object : at(event, "data", "object");
  const kind = idAt(object, format === "thin" ? "type" : "object");
  return {
    id,
    type,
    format,
    created,
    livemode: typeof event.livemode === "boolean" ? event.livemode : null,
    apiVersion: idAt(event, "api_version"),
    account: idAt(event, "context") ?? idAt(event, "account"),
    kind,
    objectId: idAt(object, "id"),
    // A payment method that has been detached names its customer only as what it was.
    customerId: customerOf(kind, object) ?? referenceAt(at(event, "data", "previous_attributes"), "customer"),
    customerAccount: referenceAt(object, "customer_account"),
    paymentIntentId: paymentOf(kind, object),
    email: emailOf(object),
    reference: idAt(object, "client_reference_id"),
    event,
  };
}

export function customerOf(kind: string | null, object: unknown): string | null {
  if (kind === "customer") return idAt(object, "id");
  return referenceAt(object, "customer") ?? referenceAt(object, "customer_account");
}

export function paymentOf(kind: string | null, object: unknown): string | null {
  if (kind === "payment_intent") return idAt(object, "id");
  return referenceAt(object, "payment_intent") ?? referenceAt(object, "charge");
}

/** An `invoice_payment` names no customer. Its event is stored under its invoice, as a refund's under its payment. */
export function invoicePaidBy({ kind, event }: Envelope): string | null {
  return kind === "invoice_payment" ? referenceAt(at(event, "data", "object"), "invoice") : null;
}

/** In lower case, for search. */
export function emailOf(object: unknown): string | null {
  const email =
    idAt(object, "email") ??
    idAt(object, "customer_details", "email") ??
    idAt(object, "customer_email") ??
    idAt(object, "billing_details", "email") ??
    idAt(object, "receipt_email") ??
    idAt(object, "evidence", "customer_email_address");
  return email?.toLowerCase() ?? null;
}

/** A reference to another object is its id or, when expanded, the object. */
export function referenceAt(object: unknown, key: string): string | null {
  return idAt(object, key) ?? idAt(object, key, "id");
}

function idAt(value: unknown, ...path: string[]): string | null {
  const text = textAt(value, ...path);
  return text !== null && text.length <= MAX_ID_LENGTH ? storable(text) : null;
}

/** Snapshot events give Unix seconds, thin events an ISO string. */
function dateOf(created: unknown): Date | null {
  const ms = typeof created === "number" ? created * 1000 : typeof created === "string" ? Date.parse(created) : NaN;
  return ms >= 0 && ms < LAST_DATE ? new Date(ms) : null;
}

function parse(body: string): unknown {
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}

/** The customer, else the payment intent, else the object. Null when there is none of them. */
export function defaultLane(about: Pick<Envelope, "customerId" | "paymentIntentId" | "objectId">): string | null {
  return about.customerId ?? about.paymentIntentId ?? about.objectId;
}
