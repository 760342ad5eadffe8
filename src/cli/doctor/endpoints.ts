import type { Services } from "../../app/services.js";
import { formatOf, matches } from "../../events/patterns.js";
import { neededPatterns } from "../../operate/needed-events.js";
import { listDestinations, nameOf, serves, type Destination } from "../../stripe/destinations.js";
import { SYNCHRONOUS } from "../../stripe/event-types.js";
import { releaseOf, SDK_RELEASE, SDK_VERSION } from "../../stripe/versions.js";
import { describeError } from "../../util/text.js";
import { finding, type Finding } from "./finding.js";

const SET_UP = "Run `stripe-inbox endpoint --url <your URL>`";

/** Only the endpoints whose URL contains `url` are taken for this inbox's. */
export async function checkEndpoints(services: Services, url: string): Promise<Finding[]> {
  const unchecked = (what: string, error: unknown): Finding =>
    finding(
      "endpoint",
      "warning",
      `${what} cannot be checked: ${describeError(error)}`,
      "Give the key read access to webhook endpoints and event destinations.",
    );
  try {
    const { destinations, incomplete } = await listDestinations(services.reader);
    const ours = destinations.filter((destination) => destination.url.includes(url));
    const notes = incomplete ? [unchecked("Thin and EventBridge destinations", incomplete)] : [];
    if (ours.length > 0) return [...checkAll(services, ours), ...notes];
    const level = services.db.livemode && !incomplete ? "problem" : "warning";
    return [
      finding("endpoint", level, "Stripe has none for this inbox.", `${SET_UP}. With \`stripe listen\` you need none.`),
      ...notes,
    ];
  } catch (error) {
    return [unchecked("It", error)];
  }
}

function checkAll({ registry }: Services, destinations: Destination[]): Finding[] {
  const enabled = destinations.filter((destination) => destination.enabled);
  const findings = destinations.flatMap((destination) => checkOne(destination, enabled.length > 0));
  if (new Set(destinations.map(({ url }) => url)).size > 1)
    findings.push(
      finding(
        "endpoint",
        "warning",
        "There are several, and all are counted as this inbox's.",
        "Name yours with --url.",
      ),
    );

  const problems = [false, true].flatMap((connect) => {
    const lacking = [
      ...new Set(neededPatterns(registry, connect).flatMap((patterns) => unsubscribed(patterns, enabled, connect))),
    ];
    if (lacking.length === 0) return [];
    const whose = connect ? "connected accounts" : "the account itself";
    const message = `The handlers need types that no enabled endpoint gets from ${whose}.`;
    return finding(
      "events",
      "problem",
      message,
      `${SET_UP}${connect ? " with --connect" : ""}. Subscribe to: ${lacking.join(", ")}`,
    );
  });
  return [
    ...findings,
    ...(problems.length > 0
      ? problems
      : [finding("events", "ok", "Every type that the handlers need is subscribed to.")]),
  ];
}

function checkOne(destination: Destination, anotherIsEnabled: boolean): Finding[] {
  const { id, enabled, own, format, apiVersion, types } = destination;
  if (!enabled) {
    const fix = "Enable it in Stripe's Dashboard, then run `stripe-inbox recover`.";
    return [finding("endpoint", anotherIsEnabled ? "warning" : "problem", `${nameOf(destination)} is disabled.`, fix)];
  }

  const findings = [
    finding("endpoint", "ok", `${nameOf(destination)} is enabled${own ? "" : ", for connected accounts only"}.`),
  ];
  if (format === "snapshot") {
    const same = apiVersion !== null && releaseOf(apiVersion) === SDK_RELEASE;
    const sends = `${id} sends ${apiVersion ?? "the account's default version"}, and the SDK describes ${SDK_VERSION}.`;
    findings.push(
      finding(
        "api version",
        same ? "ok" : "warning",
        sends,
        same ? undefined : `${SET_UP} to replace it, or read objects with current().`,
      ),
    );
  }
  if (types.includes(SYNCHRONOUS))
    findings.push(
      finding("issuing", "problem", `${id} is subscribed to ${SYNCHRONOUS}.`, "Move that type to another endpoint."),
    );
  return findings;
}

/**
 * A wildcard is content with any one type that it matches. A handler that either format serves needs only one of them.
 */
function unsubscribed(patterns: string[], destinations: Destination[], connect: boolean): string[] {
  const isSubscribed = (pattern: string): boolean =>
    destinations.some(
      (one) =>
        serves(one, { format: formatOf(pattern), connect }) &&
        one.types.some((type) => type === "*" || matches([pattern], { type })),
    );
  const formats = [...new Set(patterns.map(formatOf))];
  const lacking = formats.map((format) =>
    patterns.filter((pattern) => formatOf(pattern) === format && !isSubscribed(pattern)),
  );
  return lacking.sort((a, b) => a.length - b.length)[0] ?? [];
}
