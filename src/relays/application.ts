import { unescape } from "node:querystring";
import { signedHeaders } from "../events/sign.js";
import { InboxError } from "../util/errors.js";
import { startOfBody, summaryOfBody, withoutCredentials } from "../util/http.js";
import { splitSecrets, unwrap } from "../util/secrets.js";

/** An error page can begin with a long style sheet. */
const READ_BYTES = 64 * 1024;
const READ_MS = 2000;
const KEPT_LENGTH = 500;
/** A shorter text is too likely to be an ordinary word of the answer. */
const SECRET_LENGTH = 6;

/** With this header, a receiver that needs the option `receipt` can refuse to work without it. */
export const ASKS_FOR_RECEIPT = { "stripe-inbox-receipt": "required" };

/** The application has answered, and has not taken the request. */
export class Refused extends Error {
  constructor(
    message: string,
    /** What its `Retry-After` asks for, if it has one. */
    readonly retryAfterMs: number | undefined,
  ) {
    super(message);
  }
}

interface Application {
  /** Resolves once the application has answered with a 2xx. */
  post: (id: string, body: string, signal: AbortSignal) => Promise<void>;
  /** Throws if there is no secret to sign with. */
  check: () => void;
}

/** Posts to an application as Stripe would: signed afresh, and following no redirect. `where` is the caller's name. */
export function applicationAt(
  where: string,
  address: string,
  how: { secret?: string; receipt?: boolean },
): Application {
  const { secret, receipt } = how;
  const given = URL.canParse(unwrap(address)) && new URL(unwrap(address));
  if (!given || !/^https?:$/.test(given.protocol))
    throw new InboxError("invalid_option", `${where}: expected a URL that starts with http:// or https://.`);
  const { url, headers: credentials } = withoutCredentials(given);

  // The variable is read late, since a build that imports the config may not have it.
  const readSecrets = (): string[] => {
    const secrets = splitSecrets(secret ?? process.env.STRIPE_WEBHOOK_SECRET);
    if (secrets.length > 0) return secrets;
    throw new InboxError(
      "missing_setting",
      `${where} needs a secret to sign with: its secret option, or STRIPE_WEBHOOK_SECRET.`,
    );
  };

  const post: Application["post"] = async (id, body, signal) => {
    const secrets = readSecrets();
    const proof = { ...signedHeaders(body, ...secrets), ...credentials };
    const headers = {
      ...proof,
      accept: "application/json, */*;q=0.1",
      "idempotency-key": encodeURIComponent(id),
      ...(receipt && ASKS_FOR_RECEIPT),
    };
    // Only the origin is named, since a path or a query may hold a token.
    const response = await fetch(url, { method: "POST", body, headers, signal, redirect: "manual" }).catch(
      (error: unknown) =>
        Promise.reject(signal.aborted ? error : new Error(`${url.origin} did not answer`, { cause: error })),
    );
    if (response.ok && !receipt) return void response.body?.cancel().catch(() => {});
    const answer = await startOfBody(response, READ_BYTES, READ_MS);
    if (response.ok && answer.includes(id)) return;

    const { status } = response;
    const signatures = proof["stripe-signature"]?.split(",v1=").slice(1) ?? [];
    const hidden = [...secrets, ...signatures, ...secretsIn(given), ...secretsOfProcess()];
    const start = summaryOfBody(mask(answer, hidden), KEPT_LENGTH);
    const why = response.ok ? " without the message's id" : status < 400 ? ", and redirects are not followed" : "";
    const shown = start && (response.ok || status >= 400) ? `: ${start}` : ".";
    throw new Refused(
      `${url.origin} answered ${status}${why}${shown}`,
      status < 400 ? undefined : retryAfterOf(response),
    );
  };
  return { post, check: readSecrets };
}

function retryAfterOf({ headers }: Response): number | undefined {
  const text = headers.get("retry-after") ?? "";
  const ms = /^\d+(\.\d+)?$/.test(text) ? 1000 * Number(text) : Date.parse(text) - Date.now();
  return Number.isNaN(ms) ? undefined : ms;
}

/** An error page often repeats the request. */
function secretsIn(url: URL): string[] {
  const longSegments = url.pathname.split("/").filter((segment) => segment.length >= 2 * SECRET_LENGTH);
  const basic = withoutCredentials(url).headers.authorization?.replace("Basic ", "") ?? "";
  const parts = [
    url.username,
    url.password,
    url.pathname,
    url.search,
    ...longSegments,
    ...url.search.split(/[?&][^&=]*=/),
  ];
  return [basic, ...parts, ...parts.map((part) => unescape(part)), ...url.searchParams.values()];
}

/** A debug page can list the application's environment, which is often the same as the inbox's. */
function secretsOfProcess(): string[] {
  const isSecret = (name: string): boolean => /SECRET|TOKEN|PASSWORD|_KEY$|^STRIPE_INBOX_ALERT_URL$/.test(name);
  return Object.entries(process.env).flatMap(([name, value]) => (isSecret(name) ? splitSecrets(value) : []));
}

function mask(text: string, secrets: string[]): string {
  return secrets
    .map((secret) => secret.replace(/^whsec_/, ""))
    .filter((secret) => secret.length >= SECRET_LENGTH)
    .toSorted((one, other) => other.length - one.length)
    .reduce((rest, secret) => rest.replaceAll(secret, "***"), text);
}
