import { isDeepStrictEqual } from "node:util";
import type { Envelope } from "../../events/envelope.js";
import { ENTITLEMENTS, isKind, KINDS, snapshotTypeOf, type Kind } from "../../stripe/kinds.js";
import { SDK_VERSION } from "../../stripe/versions.js";
import { InboxError } from "../../util/errors.js";
import { at, type JsonObject } from "../../util/json.js";
import type { Random } from "../random.js";
import { inVersion } from "./api-versions.js";
import { render, type FakeEvent, type FakeObject } from "./render.js";

export interface Entry {
  account: string | null;
  object: FakeObject;
  deleted: boolean;
}

/** One change, as Stripe reports it in each format. One from an export has only the format that was stored. */
export interface Happening {
  account: string | null;
  created: number;
  snapshot?: FakeEvent;
  thin?: FakeEvent;
  /** The object, before it is put into an API version. */
  rendered: JsonObject;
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
  account: "acct",
  payout: "po",
  transfer: "tr",
  payment_method: "pm",
  [ENTITLEMENTS]: "entsum",
};

/** What the fake knows: its objects and its events, both oldest first. */
export class Ledger {
  readonly entries = new Map<string, Entry>();
  readonly happenings: Happening[] = [];
  readonly destinations: JsonObject[] = [];
  /** What has been written through the API and is of no kind that an inbox copies, by account and path. */
  readonly others = new Map<string, JsonObject>();
  readonly revoked = new Set<string>();
  /** The API key is an organisation's, so events name their account as their `context`. */
  isOrganisation = (): boolean => false;
  idEnding = "";
  readonly #byKind = new Map<string, Entry[]>();
  readonly #bySecond = new Map<number, Happening[]>();

  constructor(
    public random: Random,
    readonly now: () => number,
    /** Of the account that the API key belongs to. */
    readonly accountId: string,
    readonly defaultApiVersion: string,
  ) {}

  newId(prefix: string): string {
    return `${prefix}_${this.random.hex().slice(0, 20)}${this.idEnding}`;
  }

  /** Takes the ids that `work` needs from another source, so that it does not change those of a scenario. */
  withIdsFrom<T>(random: Random, work: () => T): T {
    const usual = this.random;
    this.random = random;
    try {
      return work();
    } finally {
      this.random = usual;
    }
  }

  add(kind: Kind, fields: JsonObject, account: string | null): Entry {
    const id = typeof fields.id === "string" ? fields.id : this.newId(ID_PREFIX[kind]);
    const object = { id, object: kind, created: this.now(), livemode: false, metadata: {}, ...structuredClone(fields) };
    const entry = { account, object, deleted: false };
    const replaced = this.entries.get(`${account} ${id}`);
    if (replaced) replaced.deleted = true;
    this.entries.set(`${account} ${id}`, entry);
    const list = `${account} ${kind}`;
    if (!this.#byKind.get(list)?.push(entry)) this.#byKind.set(list, [entry]);
    return entry;
  }

  /** The objects of a kind that are not deleted, newest first. */
  all(kind: Kind, account: string | null): FakeObject[] {
    const entries = this.#byKind.get(`${account} ${kind}`) ?? [];
    return entries
      .filter(({ deleted }) => !deleted)
      .map(({ object }) => object)
      .reverse()
      .sort((a, b) => b.created - a.created);
  }

  /** What happened in the seconds that `wanted` picks, newest first. */
  happenedIn(wanted: (second: number) => boolean): Happening[] {
    const seconds = [...this.#bySecond.keys()].filter(wanted).sort((a, b) => a - b);
    return seconds.flatMap((second) => this.#bySecond.get(second) ?? []).reverse();
  }

  find(id: string, account: string | null): Entry {
    const entry = this.entries.get(`${account} ${id}`);
    if (!entry)
      throw new InboxError("not_found", `The fake Stripe has no object ${id}${account ? ` in ${account}` : ""}.`);
    return entry;
  }

  inVersion(shown: JsonObject, apiVersion: string, account: string | null): JsonObject {
    return inVersion(shown, apiVersion, {
      get: (id) => this.entries.get(`${account} ${id}`)?.object,
      invoices: () => this.all("invoice", account),
    });
  }

  /** Stripe lists a thin event's snapshot counterpart too. `alone` says that the export does not have that. */
  recordAgain({ id, type, format, account, objectId, event }: Envelope, alone: boolean): FakeEvent {
    const created = this.now();
    const again = { ...event, id, type, created: format === "thin" ? new Date(created * 1000).toISOString() : created };
    const entry = alone && this.entries.get(`${account} ${objectId}`);
    if (entry) this.record(snapshotTypeOf(type), account, render(entry.object)).thin = again;
    else this.#keep({ account, created, [format]: again, rendered: Object(at(event, "data", "object")) });
    return again;
  }

  record(type: string, owner: string | null, rendered: JsonObject, previous?: JsonObject): Happening {
    const [id, kind] = [String(rendered.id), String(rendered.object)];
    // A connected account belongs to its platform, and its events come from itself.
    const account = kind === "account" ? id : owner;
    const created = this.now();
    const shown = this.inVersion(rendered, SDK_VERSION, owner);
    const before = previous && /\.(updated|refunded)$/.test(type) && this.inVersion(previous, SDK_VERSION, owner);
    const changed = before && Object.keys(shown).filter((field) => !isDeepStrictEqual(shown[field], before[field]));
    const snapshot = {
      id: this.newId("evt"),
      object: "event",
      ...(account && (this.isOrganisation() ? { context: account } : { account })),
      api_version: SDK_VERSION,
      created,
      data: {
        object: shown,
        ...(changed && {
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
      ...(kind !== ENTITLEMENTS && {
        related_object: { id, type: kind, url: `${isKind(kind) ? KINDS[kind].path : `/v1/${kind}s`}/${id}` },
      }),
      type: `v1.${type}`,
    };
    return this.#keep({ account, created, snapshot, thin, rendered });
  }

  #keep(happening: Happening): Happening {
    this.happenings.push(happening);
    if (!this.#bySecond.get(happening.created)?.push(happening)) this.#bySecond.set(happening.created, [happening]);
    return happening;
  }
}
