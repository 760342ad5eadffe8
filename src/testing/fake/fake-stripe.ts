import { randomUUID } from "node:crypto";
import * as z from "zod";
import type { Format } from "../../events/envelope.js";
import { isOrganisationKey } from "../../stripe/reader.js";
import { SDK_VERSION } from "../../stripe/versions.js";
import { InboxError } from "../../util/errors.js";
import type { JsonObject } from "../../util/json.js";
import { digest } from "../../util/text.js";
import { aFunction, optionsObject, validate } from "../../util/validate.js";
import { Random } from "../random.js";
import { FakeAccount } from "./account.js";
import { assertAccess, read } from "./api.js";
import { findScenario, type StoredScenario } from "./find-scenario.js";
import { Ledger } from "./ledger.js";
import { merchant, type Merchant } from "./merchant/merchant.js";
import type { MerchantOptions } from "./merchant/records.js";
import type { FakeEvent } from "./render.js";
import type { FakeRequest, Fault } from "./request.js";
import { startServer } from "./server.js";
import type { ScenarioValues } from "./values.js";
import { deliver, post, type Delivered, type DeliveryFaults, type Endpoint } from "./webhooks.js";
import { write } from "./writes.js";

export interface FakeStripeOptions {
  /** The format of its deliveries. It lists every event in both. Default: `"snapshot"`. */
  format?: Format | "both";
  /** Makes its ids and faults repeatable. */
  seed?: string | number;
  /** Its clock, in milliseconds. Default: `Date.now`. */
  now?: () => number;
  /** Beyond this it answers 429. Default: 25, as in a sandbox. */
  readsPerSecond?: number;
  /** The account's default, in which it lists events. Deliveries are always in the SDK's. Default: the SDK's. */
  defaultApiVersion?: string;
  /** For a Stripe client of your own, which may then use any test key. Default: a free port. */
  port?: number;
}

/** Changes the fake's objects, and calls `deliver()` wherever time passes. */
export type Scenario = (stripe: FakeStripe) => unknown;

/** A handler's write raises an event, which can lead to another write. */
const MAX_ECHOES = 10;

const fakeOptions = optionsObject({
  format: z.enum(["snapshot", "thin", "both"]).default("snapshot"),
  seed: z.union([z.string(), z.number()]).default(randomUUID),
  now: aFunction<() => number>().default(() => Date.now),
  defaultApiVersion: z.string().default(SDK_VERSION),
  port: z.int().min(0).max(65535).default(0),
  readsPerSecond: z
    .custom<number>((value) => typeof value === "number" && value > 0, "expected a positive number")
    .default(25),
});

/**
 * Starts a stand-in for Stripe on loopback, which the real SDK can read from and write to. It is always in test mode.
 *
 * @example
 * const stripe = await fakeStripe();
 * stripe.endpoint = createInbox({ ...stripe.options, handlers });
 * await stripe.play("checkout-card");
 */
export async function fakeStripe(options: FakeStripeOptions = {}): Promise<FakeStripe> {
  return FakeStripe.start(validate("fakeStripe()", fakeOptions, options));
}

export class FakeStripe extends FakeAccount {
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

  readonly #chance: Random;
  readonly #writes = new Map<string, number>();
  readonly #fromWrites = new Set<string>();
  readonly #unanswered = new Set<FakeEvent>();
  #close = async (): Promise<void> => {};

  private constructor({ format, seed, now, defaultApiVersion }: Required<FakeStripeOptions>) {
    const accountId = `acct_${digest(seed).slice(0, 16)}`;
    super(new Ledger(new Random(seed), () => Math.floor(now() / 1000), accountId, defaultApiVersion), format);
    this.ledger.isOrganisation = () => isOrganisationKey(this.options.apiKey);
    this.#chance = new Random(`faults ${seed}`);
  }

  static async start(options: Required<FakeStripeOptions>): Promise<FakeStripe> {
    const fake = new FakeStripe(options);
    const server = await startServer({
      port: options.port,
      acceptsKey: (key) => key === fake.options.apiKey || (options.port > 0 && !key.includes("_live_")),
      now: fake.ledger.now,
      readsPerSecond: options.readsPerSecond,
      requests: fake.requests,
      fault: (request) => fake.intercept(request),
      perform: (request, apiVersion) =>
        request.method === "GET"
          ? read(fake.ledger, new URL(request.path, "http://127.0.0.1"), request.account, apiVersion)
          : fake.ledger.inVersion(fake.#write(request), apiVersion, request.account),
    });
    fake.options.stripeConfig.port = server.port;
    fake.#close = () => server.close();
    return fake;
  }

  /** What it lists as its webhook endpoints and, those with `event_payload`, as its event destinations. */
  get destinations(): JsonObject[] {
    return this.ledger.destinations;
  }

  /**
   * Tells a story of your own.
   *
   * @example
   * const shop = stripe.merchant();
   * const subscription = shop.subscribe("user_1");
   * shop.refund(subscription.renew());
   * await stripe.deliver();
   */
  merchant(options?: MerchantOptions): Merchant {
    return merchant(this, options);
  }

  /** From now on, reads as this connected account are refused. */
  revoke(account: string): void {
    this.ledger.revoked.add(account);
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

  /** Plays a scenario, which delivers its events as it goes. Those that the handlers' own writes raise follow. */
  async play(scenario: StoredScenario | Scenario, values?: ScenarioValues): Promise<void> {
    await findScenario(scenario, values)(this);
    await this.deliver();
    for (let round = 0; round < MAX_ECHOES && this.pending.length > 0; round++) await this.deliver();
  }

  /** From now on, its ids are those of this seed again, each with this ending. */
  restartIds(seed: string, ending: string): void {
    this.ledger.random = new Random(seed);
    this.ledger.idEnding = ending;
  }

  close(): Promise<void> {
    return this.#close();
  }

  /** Whether a write through the API raised this event, and not a scenario. */
  cameFromWrite(eventId: string): boolean {
    return this.#fromWrites.has(eventId);
  }

  /**
   * A write's ids depend only on what it says, and on how often that has been said.
   * So they are the same in every trial.
   */
  #write(request: FakeRequest): JsonObject {
    assertAccess(this.ledger, request.account);
    const what = JSON.stringify([this.ledger.accountId, request.account, request.path, request.body]);
    const times = this.#writes.get(what) ?? 0;
    this.#writes.set(what, times + 1);
    const before = this.pending.length;
    const answer = this.ledger.withIdsFrom(new Random(`${what} ${times}`), () => write(this, this.ledger, request));
    for (const { id } of this.pending.slice(before)) this.#fromWrites.add(id);
    return answer;
  }
}
