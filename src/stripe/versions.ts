// All that differs between the supported versions of the `stripe` package. The source is checked against the newest.
import Stripe from "stripe";
import type { JsonObject } from "../util/json.js";

export const OLDEST_SDK_MAJOR = 11;
/** What the types of `stripe` 11 describe. That SDK pins no version, so Stripe would use the account's default. */
export const OLDEST_API_VERSION = "2022-11-15";

/** Older SDKs have on a client what newer ones have on the class. */
const unusedClient = (): Stripe => new Stripe("sk_test_unused");

/** Versions that share a release name are compatible: `2026-12-16.endive` is `endive`. Older ones have only a date. */
export function releaseOf(apiVersion: string): string {
  return apiVersion.split(".")[1] ?? apiVersion;
}

/** The API version that the installed SDK reads in, and that its types describe. */
export const SDK_VERSION: string = Stripe.API_VERSION ?? unusedClient().getApiField("version") ?? OLDEST_API_VERSION;
export const SDK_RELEASE = releaseOf(SDK_VERSION);

/** Before the basil release, an invoice has no `payments`, and a released hold makes a Refund. */
export const BEFORE_BASIL = SDK_VERSION < "2025-03-31";
export const SDK_MAJOR = Number.parseInt(Stripe.PACKAGE_VERSION);

/** An older client would leave `stripeContext` out, and act on the wrong account. */
export const CLIENT_TAKES_CONTEXT = SDK_MAJOR >= 19;

/** In older API versions, the refund of a charge has no `refund.*` events. */
export const CHARGES_REPORT_REFUNDS = SDK_VERSION < "2024-10-28";

export const sdkSignature: Stripe["webhooks"]["signature"] =
  Stripe.webhooks.signature ?? unusedClient().webhooks.signature;

// Types that older SDKs lack are looked up and not named, so that the published types compile with those too.
type Inside<Whole, Path> = Path extends [infer Key extends keyof Whole, ...infer Rest]
  ? Inside<Whole[Key], Rest>
  : Path extends []
    ? Whole
    : unknown;

/** The parameters of the list at this path of a client. */
export type ListParamsAt<Path extends string[]> =
  Inside<Stripe, Path> extends { list(params?: infer Params extends object): unknown } ? Params : object;

/** The object in an event of this type. */
export type ObjectIn<Type> =
  Extract<Stripe.Event, { type: Type }> extends { data: { object: infer Found } } ? Found : unknown;

/**
 * What only the inbox reads, and older API versions lack, with the version to ask in. No handler sees these answers.
 */
const FIRST_VERSIONS = {
  "/v1/invoice_payments": "2025-03-31.basil",
  "/v2/core/event": "2026-09-30.endive",
};

/** The version to use for this path: the given one, unless it is too old for it. */
export function versionFor(path: string, given: string): string {
  const [, first = given] = Object.entries(FIRST_VERSIONS).find(([start]) => path.startsWith(start)) ?? [];
  return first > given ? first : given;
}

/** With the newest SDK's defaults. Without retries, older ones send a write with no idempotency key. */
export function newClient(apiKey: string, config: Stripe.StripeConfig): Stripe {
  return new Stripe(
    apiKey,
    Object.assign({ maxNetworkRetries: 2 }, config, { apiVersion: config.apiVersion ?? SDK_VERSION }),
  );
}

interface RawRequest {
  method: "GET" | "POST";
  /** With its query. */
  path: string;
  params?: JsonObject;
  apiVersion: string;
  stripeAccount?: string;
  stripeContext?: string;
}

/** A request to any path. Before 17 the SDK has no `rawRequest`, and takes a resource that is declared for the path. */
export async function rawRequest(client: Stripe, { method, path, params, ...options }: RawRequest): Promise<unknown> {
  if (SDK_MAJOR >= 17) return client.rawRequest(method, path, params, options);

  const { stripeContext, ...knownOptions } = options;
  const sendsJson = method === "POST" && path.startsWith("/v2/");
  const headers = {
    ...(stripeContext && { "Stripe-Context": stripeContext }),
    ...(sendsJson && { "Content-Type": "application/json" }),
  };
  const resources: OldResources = Object(Stripe.StripeResource);
  const Resource = resources.extend({
    send: resources.method({ method, fullPath: path, headers }),
    requestDataProcessor: sendsJson ? (_method, data, _headers, done) => done(null, JSON.stringify(data)) : null,
  });
  return new Resource(client).send(params ?? {}, knownOptions);
}

type Send = (params: JsonObject, options: object) => Promise<unknown>;
type Encode = (method: string, data: unknown, headers: unknown, done: (error: null, body: string) => void) => void;

/** `Stripe.StripeResource`, as it is before 17. */
interface OldResources {
  method(spec: { method: string; fullPath: string; headers: object }): Send;
  extend(parts: { send: Send; requestDataProcessor: Encode | null }): new (client: Stripe) => { send: Send };
}
