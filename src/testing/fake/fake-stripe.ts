import { randomUUID } from "node:crypto";
import type Stripe from "stripe";
import { z } from "zod";
import { KINDS, parseKind, type Kind } from "../../api/kinds.js";
import type { Format } from "../../events/envelope.js";
import { InboxError } from "../../util/errors.js";
import type { JsonObject } from "../../util/json.js";
import { aFunction, optionsObject, validate } from "../../util/validate.js";
import { Random } from "../random.js";
import { read } from "./api.js";
import { Ledger, type Entry, type FakeEvent, type FakeObject } from "./ledger.js";
import { findScenario, type Scenario, type ScenarioName } from "./scenarios.js";
import { startServer, type FakeRequest, type Fault } from "./server.js";
import { deliver, post, type Delivered, type DeliveryFaults, type Endpoint } from "./webhooks.js";

export interface FakeStripeOptions {
  /** The format of its deliveries. It lists every event in both. Default: `"snapshot"`. */
  format?: Format | "both";
  /** Makes its ids and faults repeatable. */
  seed?: string | number;
  /** Its clock, in milliseconds. Default: `Date.now`. */
  now?: () => number;
  /** Beyond this it answers 429. Default: 25, as in a sandbox. */
  readsPerSecond?: number;
}

export interface Change {
  /** The connected account that the object belongs to. */
  account?: string;
  /** The type of event to raise in place of the usual one, or false for none. */
  event?: Stripe.Event["type"] | false;
}

const fakeOptions = optionsObject({
  format: z.enum(["snapshot", "thin", "both"]).default("snapshot"),
  seed: z.union([z.string(), z.number()]).default(randomUUID),
  now: aFunction<() => number>().default(() => Date.now),
  readsPerSecond: z
    .custom<number>((value) => typeof value === "number" && value > 0, "expected a positive number")
    .default(25),
});

/**
 * Starts a stand-in for Stripe on loopback, which the real SDK can read from. It is always in test mode.
 *
 * @example
 * const stripe = await fakeStripe();
 * stripe.endpoint = createInbox({ ...stripe.options, handlers });
 * await stripe.play("checkout-card");
 */
export async function fakeStripe(options: FakeStripeOptions = {}): Promise<FakeStripe> {
  return FakeStripe.start(validate("fakeStripe()", fakeOptions, options));
}

export class FakeStripe {
  /** The options that point `createInbox` at this fake. */
  readonly options = {
    secret: "whsec_fake",
    apiKey: "sk_test_fake",
    stripeConfig: { host: "127.0.0.1", port: 0, protocol: "http" as const, maxNetworkRetries: 0 },
  };
  /** Where `deliver` sends to. */
  endpoint: Endpoint | undefined;
  /** What goes wrong with deliveries, unless `deliver` is told otherwise. */
  faults: DeliveryFaults = {};
  /** Awaited after each `deliver`. With `() => inbox.drain()`, the inbox sees every stage of a scenario. */
  afterDelivery: () => unknown = () => {};
  /** Called for each API request, to spoil its answer. */
  intercept: (request: FakeRequest) => Fault | false | undefined | void = () => {};
  readonly requests: FakeRequest[] = [];
  /** The events that `deliver` has yet to send. */
  readonly pending: FakeEvent[] = [];

  readonly #ledger: Ledger;
  readonly #chance: Random;
  readonly #formats: Format[];
  readonly #unanswered = new Set<FakeEvent>();
  #close = async (): Promise<void> => {};

  private constructor({ format, seed, now }: Required<FakeStripeOptions>) {
    this.#ledger = new Ledger(new Random(seed), () => Math.floor(now() / 1000));
    this.#chance = new Random(`faults ${seed}`);
    this.#formats = format === "both" ? ["snapshot", "thin"] : [format];
  }

  static async start(options: Required<FakeStripeOptions>): Promise<FakeStripe> {
    const fake = new FakeStripe(options);
    const server = await startServer({
      apiKey: fake.options.apiKey,
      readsPerSecond: options.readsPerSecond,
      requests: fake.requests,
      fault: (request) => fake.intercept(request),
      read: (url, account) => read(fake.#ledger, url, account),
    });
    fake.options.stripeConfig.port = server.port;
    fake.#close = () => server.close();
    return fake;
  }

  /** Every event so far, oldest first, in the format that is delivered. */
  get events(): FakeEvent[] {
    return this.#ledger.happenings.flatMap((happening) => this.#formats.map((format) => happening[format]));
  }

  /** What it lists as its webhook endpoints and, those with `event_payload`, as its event destinations. */
  get destinations(): JsonObject[] {
    return this.#ledger.destinations;
  }

  newId(prefix: string): string {
    return this.#ledger.newId(prefix);
  }

  /** An object has the fields that it is given, and few others. Give `items`, `lines` or `line_items` as an array. */
  create(kind: Kind, fields: JsonObject = {}, { account, event }: Change = {}): FakeObject {
    const entry = this.#ledger.add(parseKind(kind), fields, account ?? null);
    return this.#raise(entry, event ?? usualEvent(kind, "created"));
  }

  update(id: string, fields: JsonObject, { account, event }: Change = {}): FakeObject {
    const entry = this.#ledger.find(id, account ?? null);
    const before = entry.object;
    entry.object = { ...before, ...structuredClone(fields) };
    return this.#raise(entry, event ?? usualEvent(before.object, "updated"), before);
  }

  /** A subscription is not deleted, but cancelled. */
  delete(id: string, { account, event }: Change = {}): FakeObject {
    const entry = this.#ledger.find(id, account ?? null);
    const now = this.#ledger.now();
    if (entry.object.object === "subscription")
      entry.object = { ...entry.object, status: "canceled", canceled_at: now, ended_at: now };
    else entry.deleted = true;
    return this.#raise(entry, event ?? usualEvent(entry.object.object, "deleted"));
  }

  get(id: string, { account }: Pick<Change, "account"> = {}): FakeObject {
    return structuredClone(this.#ledger.find(id, account ?? null).object);
  }

  /** From now on, reads as this connected account are refused. */
  revoke(account: string): void {
    this.#ledger.revoked.add(account);
  }

  /** Signs and sends the pending events. */
  async deliver(faults = this.faults): Promise<Delivered[]> {
    const { endpoint } = this;
    if (!endpoint)
      throw new InboxError(
        "invalid_option",
        "The fake Stripe has nowhere to deliver to. Set its endpoint to an inbox or a URL.",
      );
    const delivered = await deliver(this.pending.splice(0), faults, this.#chance, (event) =>
      post(endpoint, event, this.options.secret),
    );
    for (const { event, status } of delivered) if (status === null || status >= 300) this.#unanswered.add(event);
    await this.afterDelivery();
    return delivered;
  }

  /** Sends again what was dropped or got no 2xx, as Stripe does later. */
  retry(faults: DeliveryFaults = {}): Promise<Delivered[]> {
    for (const event of this.#unanswered) this.pending.push(event);
    this.#unanswered.clear();
    return this.deliver(faults);
  }

  /** Plays a scenario, which delivers its events as it goes. */
  async play(scenario: ScenarioName | Scenario): Promise<void> {
    await findScenario(scenario)(this);
    await this.deliver();
  }

  close(): Promise<void> {
    return this.#close();
  }

  #raise(entry: Entry, type: string | false, before?: FakeObject): FakeObject {
    const happening = type && this.#ledger.record(type, entry, before);
    if (happening) this.pending.push(...this.#formats.map((format) => happening[format]));
    return structuredClone(entry.object);
  }
}

function usualEvent(kind: Kind, what: string): string | false {
  return KINDS[kind].events.find((type) => type.endsWith(`.${what}`)) ?? false;
}
