import Stripe from "stripe";
import { formatOf, matches } from "../../events/patterns.js";
import type { Services } from "../../services.js";
import { listDestinations, type Destination } from "../../stripe/destinations.js";
import { releaseOf, SDK_RELEASE } from "../../stripe/versions.js";
import { textAt } from "../../util/json.js";
import { describeError } from "../../util/text.js";
import { checkClock, finding, type Finding } from "./finding.js";

const SYNCHRONOUS = "issuing_authorization.request";

/** With `url`, only the endpoints whose URL contains it are taken for this inbox's. */
export async function checkStripe(services: Services, url = ""): Promise<Finding[]> {
  const issuing = finding(
    "issuing",
    "note",
    `${SYNCHRONOUS} needs its decision in the answer, so it cannot go through an inbox. Give it an endpoint of its own.`,
  );
  if (!services.reader.hasKey) return [issuing];

  const findings: Finding[] = [];
  try {
    const answer = await services.reader.get("/v1/events?limit=1", { account: null, patienceMs: 10_000 });
    const date = textAt(answer, "lastResponse", "headers", "date");
    findings.push(
      finding("key", "ok", "Stripe accepts it."),
      ...(date ? [checkClock("Stripe", Date.parse(date))] : []),
    );
  } catch (error) {
    return [
      finding(
        "key",
        "problem",
        describeError(error),
        "Check STRIPE_SECRET_KEY. A restricted key needs read access to events.",
      ),
      issuing,
    ];
  }
  try {
    const destinations = (await listDestinations(services.reader)).filter((destination) =>
      destination.url.includes(url),
    );
    findings.push(...checkEndpoints(services, destinations));
  } catch (error) {
    findings.push(
      finding(
        "endpoint",
        "warning",
        `It cannot be checked: ${describeError(error)}`,
        "Give the key read access to webhook endpoints.",
      ),
    );
  }
  return [...findings, issuing];
}

function checkEndpoints({ db, registry }: Services, destinations: Destination[]): Finding[] {
  if (destinations.length === 0) {
    return [
      finding(
        "endpoint",
        db.livemode ? "problem" : "warning",
        "Stripe has none for this inbox.",
        "Add one under Webhooks in Stripe's Dashboard. With `stripe listen` you need none.",
      ),
    ];
  }
  const enabled = destinations.filter((destination) => destination.enabled);
  const findings = destinations.flatMap((destination) => checkEndpoint(destination, enabled.length > 0));
  if (new Set(destinations.map(({ url }) => url)).size > 1) {
    findings.push(
      finding(
        "endpoint",
        "warning",
        "There are several, and all are counted as this inbox's.",
        "Name yours with --url.",
      ),
    );
  }

  const lacking = [...new Set([...registry.patterns.values()].flatMap((patterns) => unsubscribed(patterns, enabled)))];
  findings.push(
    lacking.length === 0
      ? finding("events", "ok", "Every type that the handlers need is subscribed to.")
      : finding(
          "events",
          "problem",
          "The handlers need types that no enabled endpoint is subscribed to.",
          `Subscribe to: ${lacking.join(", ")}`,
        ),
  );
  return findings;
}

function checkEndpoint(
  { id, url, enabled, format, apiVersion, types }: Destination,
  anotherIsEnabled: boolean,
): Finding[] {
  // The query or the credentials may be a secret.
  const name = `${id} (${url.replace(/\/\/[^/]*@/, "//").replace(/\?.*/, "")})`;
  if (!enabled)
    return [
      finding(
        "endpoint",
        anotherIsEnabled ? "warning" : "problem",
        `${name} is disabled.`,
        "Enable it in Stripe's Dashboard, then run `stripe-inbox recover`.",
      ),
    ];

  const findings = [finding("endpoint", "ok", `${name} is enabled.`)];
  if (format === "snapshot") {
    const fix = `An endpoint's version cannot be changed. Replace it with one in ${Stripe.API_VERSION}, or read objects with current().`;
    const same = apiVersion !== null && releaseOf(apiVersion) === SDK_RELEASE;
    const sends = `${id} sends ${apiVersion ?? "the account's default version"}, and the SDK describes ${Stripe.API_VERSION}.`;
    findings.push(finding("api version", same ? "ok" : "warning", sends, same ? undefined : fix));
  }
  if (types.includes(SYNCHRONOUS))
    findings.push(
      finding("issuing", "problem", `${id} is subscribed to ${SYNCHRONOUS}.`, "Move that type to another endpoint."),
    );
  return findings;
}

/** A wildcard is content with any one type that it matches. A handler that either format serves needs only one of them. */
function unsubscribed(patterns: string[], destinations: Destination[]): string[] {
  const isSubscribed = (pattern: string): boolean =>
    destinations.some(
      ({ format, types }) =>
        format === formatOf(pattern) && types.some((type) => type === "*" || matches([pattern], { type })),
    );
  const formats = [...new Set(patterns.map(formatOf))];
  const lacking = formats.map((format) =>
    patterns.filter((pattern) => formatOf(pattern) === format && !isSubscribed(pattern)),
  );
  return lacking.sort((a, b) => a.length - b.length)[0] ?? [];
}
