import { isDeepStrictEqual } from "node:util";
import Stripe from "stripe";
import { KINDS, type Kind } from "../../stripe/kinds.js";
import { InboxError } from "../../util/errors.js";
import { at, isObject, type JsonObject } from "../../util/json.js";
import type { Random } from "../random.js";

export type FakeObject = JsonObject & { id: string; object: Kind; created: number };
export type FakeEvent = JsonObject & { id: string; type: string };

export interface Entry {
  account: string | null;
  object: FakeObject;
  deleted: boolean;
}

/** One change, as Stripe reports it in each format. */
export interface Happening {
  account: string | null;
  created: number;
  snapshot: FakeEvent;
  thin: FakeEvent;
}

const ID_PREFIX: Record<Kind, string> = {
  customer: "cus",
  subscription: "sub",
  subscription_schedule: "sub_sched",
  invoice: "in",
  credit_note: "cn",
  "checkout.session": "cs_test",
  payment_intent: "pi",
  charge: "ch",
  refund: "re",
  dispute: "dp",
  product: "prod",
  price: "price",
};

/** What the fake knows: its objects and its events, both oldest first. */
export class Ledger {
  readonly entries = new Map<string, Entry>();
  readonly happenings: Happening[] = [];
  readonly destinations: JsonObject[] = [];
  readonly revoked = new Set<string>();

  constructor(
    private readonly random: Random,
    readonly now: () => number,
    /** Of the account that the API key belongs to. */
    readonly accountId: string,
  ) {}

  newId(prefix: string): string {
    return `${prefix}_${this.random.hex().slice(0, 20)}`;
  }

  add(kind: Kind, fields: JsonObject, account: string | null): Entry {
    const id = typeof fields.id === "string" ? fields.id : this.newId(ID_PREFIX[kind]);
    const object = { id, object: kind, created: this.now(), livemode: false, metadata: {}, ...structuredClone(fields) };
    const entry = { account, object, deleted: false };
    this.entries.set(`${account} ${id}`, entry);
    return entry;
  }

  find(id: string, account: string | null): Entry {
    const entry = this.entries.get(`${account} ${id}`);
    if (!entry)
      throw new InboxError("not_found", `The fake Stripe has no object ${id}${account ? ` in ${account}` : ""}.`);
    return entry;
  }

  record(type: string, { account, object }: Entry, previous?: FakeObject): Happening {
    const created = this.now();
    const [shown, before] = [render(object), previous && render(previous)];
    const changed = before && Object.keys(shown).filter((field) => !isDeepStrictEqual(shown[field], before[field]));
    const snapshot = {
      id: this.newId("evt"),
      object: "event",
      ...(account && { account }),
      api_version: Stripe.API_VERSION,
      created,
      data: {
        object: shown,
        ...(changed &&
          type.endsWith(".updated") && {
            previous_attributes: Object.fromEntries(changed.map((field) => [field, before[field] ?? null])),
          }),
      },
      livemode: false,
      pending_webhooks: 1,
      request: { id: this.newId("req"), idempotency_key: null },
      type,
    };
    const thin = {
      id: this.newId("evt_test"),
      object: "v2.core.event",
      context: account,
      created: new Date(created * 1000).toISOString(),
      livemode: false,
      related_object: { id: object.id, type: object.object, url: `${KINDS[object.object].path}/${object.id}` },
      type: `v1.${type}`,
    };
    const happening = { account, created, snapshot, thin };
    this.happenings.push(happening);
    return happening;
  }
}

/** The object as Stripe shows it: an embedded list has its first ten entries, and a Checkout Session's is left out. */
export function render(object: FakeObject): JsonObject {
  const shown: JsonObject = structuredClone(object);
  const { embedded } = KINDS[object.object];
  if (!embedded) return shown;
  const data = embeddedList(object);
  if (object.object === "checkout.session") delete shown[embedded.field];
  else
    shown[embedded.field] = {
      object: "list",
      data: structuredClone(data.slice(0, 10)),
      has_more: data.length > 10,
      url: embedded.path(object.id),
    };
  return shown;
}

/** It can be given as an array or as a list object. */
export function embeddedList(object: FakeObject): JsonObject[] {
  const given = object[KINDS[object.object].embedded?.field ?? ""];
  const data = Array.isArray(given) ? given : at(given, "data");
  return Array.isArray(data) ? data.filter(isObject) : [];
}
