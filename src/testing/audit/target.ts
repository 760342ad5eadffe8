import { createHmac } from "node:crypto";
import { isLoopback, startOfBody, summaryOfBody, withoutCredentials } from "../../util/http.js";
import { describeError, maskSecrets } from "../../util/text.js";

const TIMEOUT_MS = 30_000;
const MAX_ANSWER_BYTES = 2 ** 20;

/** One request and what came of it. */
export interface Exchange {
  /** In words. */
  sent: string;
  /** Null when nothing answered. */
  status: number | null;
  ms: number;
  /** The answer's body, or why there is none. */
  body: string;
  headers: Record<string, string>;
  /** The signature that would have been right, if the request did not have it. */
  withheld?: string;
}

export function isAccepted({ status }: Exchange): boolean {
  return status !== null && status >= 200 && status < 300;
}

export function isRedirect({ status }: Exchange): boolean {
  return status !== null && status >= 300 && status < 400;
}

/** The endpoint that is audited. It keeps every exchange. */
export class Target {
  readonly exchanges: Exchange[] = [];

  constructor(
    private readonly url: URL,
    readonly secret: string,
    private readonly headers: Record<string, string> = {},
  ) {}

  /** Without credentials and query, which may be a secret. */
  get name(): string {
    return this.url.origin + this.url.pathname;
  }

  get isLoopback(): boolean {
    return isLoopback(this.url);
  }

  /** Stripe's signature header, with one signature for each secret. */
  sign(body: string, { secrets = [this.secret], ageSeconds = 0 } = {}): string {
    const time = Math.floor(Date.now() / 1000) - ageSeconds;
    return [`t=${time}`, ...secrets.map((secret) => `v1=${signatureOf(time, body, secret)}`)].join(",");
  }

  /** It follows no redirect. */
  async post(sent: string, body: string, signature: string | null = this.sign(body)): Promise<Exchange> {
    const { url, headers: credentials } = withoutCredentials(this.url);
    const headers = {
      "content-type": "application/json; charset=utf-8",
      "user-agent": "Stripe/1.0 (stripe-inbox audit)",
      ...(signature && { "stripe-signature": signature }),
      ...credentials,
      ...this.headers,
    };
    const began = performance.now();
    const answer = await fetch(url, {
      method: "POST",
      body,
      headers,
      redirect: "manual",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    }).then(
      async (response) => ({
        status: response.status,
        headers: Object.fromEntries(response.headers),
        body: await startOfBody(response, MAX_ANSWER_BYTES, TIMEOUT_MS),
      }),
      (error: unknown) => ({ status: null, headers: {}, body: describeError(error) }),
    );
    const right = signature && signatureOf(Number(/^t=(\d+)/.exec(signature)?.[1]), body, this.secret);
    const exchange = {
      sent,
      ...answer,
      ms: performance.now() - began,
      ...(right && !signature?.includes(right) && { withheld: right }),
    };
    this.exchanges.push(exchange);
    return exchange;
  }

  /** The answer in one short line. */
  describe({ status, body, headers }: Exchange): string {
    if (status === null) return `No answer: ${this.mask(body)}`;
    const text = headers.location ? `to ${headers.location.replace(/\?.*/, "")}` : body;
    return `${status} ${summaryOfBody(this.mask(text), 160)}`.trim();
  }

  /** An answer or a command's output may hold the secret, its end or a signature. */
  mask(text: string): string {
    return maskSecrets(text.replaceAll(this.secret.replace(/^whsec_/, "") || this.secret, "***"))
      .replaceAll(this.secret.slice(-4), "****")
      .replace(/\b[0-9a-f]{64}\b/g, "***");
  }
}

function signatureOf(time: number, body: string, secret: string): string {
  return createHmac("sha256", secret).update(`${time}.${body}`).digest("hex");
}
