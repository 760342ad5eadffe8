import type { Services } from "../app/services.js";
import type { Kind } from "../stripe/kinds.js";
import { listWhole, type ListName, type ListParams } from "../stripe/lists.js";
import { fetchObject, notFound } from "../stripe/objects.js";
import type { ReadOptions } from "../stripe/reader.js";
import { isForbidden } from "../stripe/refusals.js";
import { BEFORE_BASIL } from "../stripe/versions.js";
import type { JsonObject } from "../util/json.js";
import { hasExpansions, readCopy } from "./objects.sql.js";

/** What one attempt reads from Stripe. Each question is asked once. */
export class Reads {
  readonly #asked = new Map<string, Promise<JsonObject[]>>();

  constructor(
    protected readonly services: Services,
    readonly read: ReadOptions,
  ) {}

  get account(): string | null {
    return this.read.account;
  }

  /** Takes an object that came with another as an answer. */
  know(kind: Kind, object: JsonObject): void {
    this.#asked.set(`${kind} ${String(object.id)}`, Promise.resolve([object]));
  }

  /** The same for `intent`. */
  knowIntent(intent: JsonObject): void {
    this.#asked.set(`paid ${String(intent.id)}`, Promise.resolve([intent]));
  }

  /** The same for `paymentsOf`. */
  knowPayments(invoice: string, payments: JsonObject[]): void {
    this.#asked.set(`payments ${invoice}`, Promise.resolve(payments));
  }

  /** The object, if that costs no read. */
  async atHand(kind: Kind, id: string): Promise<JsonObject | null> {
    return (await this.#asked.get(`${kind} ${id}`))?.[0] ?? this.copy(kind, id);
  }

  /** As Stripe has it now, with its charge and that one's balance transaction. */
  intent(id: string): Promise<JsonObject> {
    return this.#paidWith("payment_intent", id, "latest_charge.balance_transaction");
  }

  charge(id: string): Promise<JsonObject> {
    return this.#paidWith("charge", id, "balance_transaction");
  }

  async #paidWith(kind: Kind, id: string, expand: string): Promise<JsonObject> {
    const [object] = await this.#ask(`paid ${id}`, async () =>
      [(await fetchObject(this.services.reader, kind, id, this.read, [expand])) ?? []].flat(),
    );
    if (!object) throw notFound(kind, id);
    return object;
  }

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

  paymentsOf(invoice: string): Promise<JsonObject[]> {
    // An older SDK reads this list in another API version than its own, which no handler may see.
    const expand = BEFORE_BASIL ? [] : ["data.payment.payment_intent.latest_charge"];
    const ask = (params: object) =>
      listWhole(this.services.reader, "invoice_payment", { invoice, ...params }, this.read);
    return this.#ask(`payments ${invoice}`, () =>
      ask({ expand }).catch((error: unknown) => (isForbidden(error) ? ask({}) : Promise.reject(error))),
    );
  }

  list<Name extends ListName>(name: Name, params: ListParams[Name]): Promise<JsonObject[]> {
    return this.#ask(JSON.stringify([name, params]), () => listWhole(this.services.reader, name, params, this.read));
  }

  /** Without an API key, nothing is found. */
  #ask(question: string, ask: () => Promise<JsonObject[]>): Promise<JsonObject[]> {
    const answer = this.#asked.get(question) ?? (this.services.reader.hasKey ? ask() : Promise.resolve([]));
    this.#asked.set(question, answer);
    return answer;
  }
}
