import type Stripe from "stripe";
import { codeOf, InboxError } from "../util/errors.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import { digest } from "../util/text.js";
import { Budget, type ReadPriority } from "./budget.js";
import { KINDS, type Kind } from "./kinds.js";
import { CLIENT_TAKES_CONTEXT, newClient, rawRequest, SDK_VERSION, versionFor } from "./versions.js";

const ANY_ORIGIN = "https://stripe.invalid";

export interface ReadOptions {
  account: string | null;
  /** How long each request may wait for the rate limit before it throws `RateLimited`. */
  patienceMs: number;
  signal?: AbortSignal;
  /** Default: the caller's. */
  priority?: ReadPriority;
  /** Default: the SDK's. */
  apiVersion?: string;
}

interface Pace {
  budget: Budget;
  livemode: boolean;
  priorityOfCaller: () => ReadPriority;
}

/** Reads from Stripe, within its rate limits, as plain JSON. */
export class Reader {
  /** By Stripe's own clock, in Unix seconds: when it last answered. */
  answeredAt = Infinity;
  #client: Stripe | undefined;

  constructor(
    private readonly apiKey: string | undefined,
    private readonly pace: Pace,
    private readonly config: Stripe.StripeConfig = {},
    private readonly expand: Partial<Record<Kind, string[]>> = {},
  ) {}

  get hasKey(): boolean {
    return this.apiKey !== undefined;
  }

  /** The fields to expand in objects of this kind. */
  expansionsOf(kind: Kind): string[] {
    return [...(KINDS[kind].expand ?? []), ...(this.expand[kind] ?? [])];
  }

  /** Tells one key from another, and reveals neither. */
  get keyDigest(): string {
    return digest("key", this.apiKey ?? "").slice(0, 8);
  }

  /** A client that acts as `account`. Without a key, it throws when it is used. */
  client(account: string | null): Stripe {
    if (!this.apiKey) return refusingClient(missingKey("The stripe client"));
    if (account && !CLIENT_TAKES_CONTEXT && "stripeContext" in this.#scope(account))
      return refusingClient(new InboxError("missing_setting", `A client for ${account} needs stripe 19 or later.`));
    const config = { timeout: 10_000, ...this.config };
    return account
      ? newClient(this.apiKey, { ...config, ...this.#scope(account) })
      : (this.#client ??= newClient(this.apiKey, config));
  }

  requireKey(what: string): void {
    if (!this.apiKey) throw missingKey(what);
  }

  /** Null when Stripe has nothing at this path. */
  async get(
    path: string,
    { account, patienceMs, signal, apiVersion, priority }: ReadOptions,
  ): Promise<JsonObject | null> {
    this.requireKey("Reading from Stripe");
    if (!isApiPath(path))
      throw new InboxError("not_fetchable", `${JSON.stringify(path)} is not a path of Stripe's API.`);
    const deadline = Date.now() + patienceMs;
    const { budget, livemode, priorityOfCaller } = this.pace;
    // Stripe allows 25 reads a second in all of a sandbox, and live for each endpoint.
    const name = `${account ?? ""} ${livemode ? path.split(/[/?]/)[2] : ""}`;
    for (;;) {
      signal?.throwIfAborted();
      await budget.take({ name, priority: priority ?? priorityOfCaller(), deadline, signal });
      try {
        const answer = await rawRequest(this.client(null), {
          method: "GET",
          path,
          ...(account && this.#scope(account, path)),
          apiVersion: versionFor(path, apiVersion ?? this.config.apiVersion ?? SDK_VERSION),
        });
        budget.accepted();
        this.answeredAt = Date.parse(textAt(answer, "lastResponse", "headers", "date") ?? "") / 1000 || Infinity;
        // The SDK takes any JSON without an `error` key for a success, even a proxy's 503.
        if (!isObject(answer) || Number(at(answer, "lastResponse", "statusCode")) >= 300) throw unexpectedAnswer(path);
        return answer;
      } catch (error) {
        const status = at(error, "statusCode");
        if (status === 429 || codeOf(error) === "rate_limit") budget.refused();
        else if (status === 404 && ["resource_missing", "not_found"].includes(codeOf(error) ?? "")) return null;
        else throw account && isRevoked(error) ? revoked(account) : error;
      }
    }
  }

  /** The only write that the inbox makes: to the account's endpoints, when a person asks for it. */
  async post(path: string, params: JsonObject): Promise<JsonObject> {
    const apiVersion = versionFor(path, SDK_VERSION);
    const answer = await rawRequest(this.client(null), { method: "POST", path, params, apiVersion });
    if (!isObject(answer) || !answer.id) throw unexpectedAnswer(path, "POST");
    return answer;
  }

  /** The pages of a v1 or v2 list, to its end. */
  async *pages(path: string, params: object, options: ReadOptions): AsyncGenerator<JsonObject[]> {
    const url = new URL(withQuery(path, { limit: 100, ...params }), ANY_ORIGIN);

    for (let next: string | null = url.pathname + url.search; next;) {
      const list = await this.get(next, options);
      const page: unknown = list?.data;
      if (!list || !Array.isArray(page) || !page.every(isObject)) throw unexpectedAnswer(path);
      yield page;

      next = textAt(list, "next_page_url");
      if (list.has_more === true) {
        const last = textAt(page.at(-1), "id");
        if (!last) throw unexpectedAnswer(path);
        url.searchParams.set("starting_after", last);
        next = url.pathname + url.search;
      }
    }
  }

  /** `Stripe-Context` succeeds `Stripe-Account`, and alone serves organisations and v2. */
  #scope(account: string, path = ""): { stripeAccount: string } | { stripeContext: string } {
    const needsContext = account.includes("/") || isOrganisationKey(this.apiKey) || path.startsWith("/v2/");
    return needsContext ? { stripeContext: account } : { stripeAccount: account };
  }
}

function refusingClient(error: Error): Stripe {
  return new Proxy(Object.create(null), {
    get(_, name) {
      if (typeof name === "string" && name !== "then") throw error;
    },
  });
}

/** A thin event names its object's path, and older SDKs send the API key to wherever a path leads. */
function isApiPath(path: string): boolean {
  return /^\/v\d+\//.test(path) && new URL(path, ANY_ORIGIN).pathname === path.split("?", 1)[0];
}

/** It has no account of its own, and reads as one of the organisation's members. */
export function isOrganisationKey(apiKey: string | undefined): boolean {
  return apiKey?.includes("_org_") ?? false;
}

/** Writes parameters as Stripe takes them: `created[gte]=1&expand[0]=lines`. */
export function withQuery(path: string, params: object): string {
  const pairs = (value: object, prefix: string): [string, string][] =>
    Object.entries(value).flatMap(([key, part]): [string, string][] => {
      const name = prefix ? `${prefix}[${key}]` : key;
      return typeof part === "object" && part !== null
        ? pairs(part, name)
        : part === undefined
          ? []
          : [[name, String(part)]];
    });
  const query = new URLSearchParams(pairs(params, "")).toString();
  return query ? `${path}${path.includes("?") ? "&" : "?"}${query}` : path;
}

export function missingKey(what: string): InboxError {
  return new InboxError("missing_setting", `${what} needs an API key. Set STRIPE_SECRET_KEY, or the apiKey option.`);
}

export function unexpectedAnswer(path: string, method = "GET"): InboxError {
  return new InboxError("unexpected_answer", `The answer to ${method} ${path} is not what was asked for.`);
}

/** Not every 403: a restricted key that lacks a permission gets one too, and that needs a person. */
function isRevoked(error: unknown): boolean {
  const refused = [401, 403].includes(Number(at(error, "statusCode")));
  return (
    refused &&
    (codeOf(error) === "account_invalid" || /access to account|been revoked/i.test(textAt(error, "message") ?? ""))
  );
}

function revoked(account: string): InboxError {
  return new InboxError(
    "account_revoked",
    `The API key has no access to the account ${account}, which may have disconnected.`,
  );
}
