import type Stripe from "stripe";
import type { Envelope, Format } from "../../events/envelope.js";
import { ENTITLEMENTS, KINDS, parseKind, type Kind } from "../../stripe/kinds.js";
import type { JsonObject } from "../../util/json.js";
import type { Entry, Happening, Ledger } from "./ledger.js";
import { render, type FakeEvent, type FakeObject } from "./render.js";
import { updateTotals } from "./totals.js";

export interface Change {
  /** The connected account that the object belongs to. */
  account?: string;
  /** The type of event to raise in place of the usual one, or false for none. */
  event?: Stripe.Event["type"] | false;
}

/** The part of the fake that scenarios drive: its objects, and the events that their changes raise. */
export abstract class FakeAccount {
  /** The events that `deliver` has yet to send. */
  readonly pending: FakeEvent[] = [];

  /**
   * Awaited before an export is played, with the time of its oldest object. A test inbox makes its handlers that old.
   */
  beforePast: (since: Date) => unknown = () => {};

  protected constructor(
    protected readonly ledger: Ledger,
    /** The format of its deliveries. */
    public format: Format | "both",
  ) {}

  abstract deliver(): Promise<unknown>;

  /** Every event so far, oldest first, in the format that is delivered. */
  get events(): FakeEvent[] {
    return this.ledger.happenings.flatMap((happening) => this.#formats.flatMap((format) => happening[format] ?? []));
  }

  /** Its clock, in Unix seconds. */
  now(): number {
    return this.ledger.now();
  }

  newId(prefix: string): string {
    return this.ledger.newId(prefix);
  }

  /**
   * An object has the fields that it is given, and few others.
   * Give `items`, `lines` or `line_items` as an array, and an invoice its `payment_intent`. An invoice that is paid
   * in parts takes `payments: [{ payment_intent, amount, status }]`, with `charge` or `payment_record` as other types.
   */
  create(kind: Kind, fields: JsonObject = {}, { account, event }: Change = {}): FakeObject {
    const entry = this.ledger.add(parseKind(kind), fields, account ?? null);
    return this.#raise(entry, event ?? usualEvent(kind, "created"));
  }

  update(id: string, fields: JsonObject, { account, event }: Change = {}): FakeObject {
    const entry = this.ledger.find(id, account ?? null);
    const before = entry.object;
    entry.object = { ...before, ...structuredClone(fields) };
    return this.#raise(entry, event ?? usualEvent(before.object, "updated"), before);
  }

  /** A subscription is not deleted, but cancelled. */
  delete(id: string, { account, event }: Change = {}): FakeObject {
    const entry = this.ledger.find(id, account ?? null);
    const now = this.ledger.now();
    if (entry.object.object === "subscription")
      entry.object = { ...entry.object, status: "canceled", canceled_at: now, ended_at: now };
    else entry.deleted = true;
    return this.#raise(entry, event ?? usualEvent(entry.object.object, "deleted"));
  }

  get(id: string, { account }: Pick<Change, "account"> = {}): FakeObject {
    return structuredClone(this.ledger.find(id, account ?? null).object);
  }

  has(id: string, { account }: Pick<Change, "account"> = {}): boolean {
    return this.ledger.entries.has(`${account ?? null} ${id}`);
  }

  /** Raises an event about an object of a kind that the fake does not keep, such as an invoice payment. */
  announce(object: JsonObject, { account, event }: Change): void {
    if (event) this.#queue(this.ledger.record(event, account ?? null, object));
  }

  /** Raises an event that Stripe once sent, as if it happened now. It changes no object. */
  raise(envelope: Envelope, thinOnly: boolean): void {
    this.pending.push(this.ledger.recordAgain(envelope, thinOnly));
  }

  get #formats(): Format[] {
    return this.format === "both" ? ["snapshot", "thin"] : [this.format];
  }

  #raise(entry: Entry, type: string | false, before?: FakeObject): FakeObject {
    updateTotals(this.ledger, entry);
    if (type) this.#queue(this.ledger.record(type, entry.account, render(entry.object), before && render(before)));
    return structuredClone(entry.object);
  }

  #queue(happening: Happening): void {
    this.pending.push(...this.#formats.flatMap((format) => happening[format] ?? []));
  }
}

function usualEvent(kind: Kind, what: string): string | false {
  return KINDS[kind].events.find((type) => type.endsWith(kind === ENTITLEMENTS ? "" : `.${what}`)) ?? false;
}
