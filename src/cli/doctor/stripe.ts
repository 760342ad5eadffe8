import type { Services } from "../../app/services.js";
import { SYNCHRONOUS } from "../../stripe/event-types.js";
import { textAt } from "../../util/json.js";
import { describeError } from "../../util/text.js";
import { checkEndpoints } from "./endpoints.js";
import { checkClock, finding, type Finding } from "./finding.js";
import { checkPermissions } from "./permissions.js";

/** With `url`, only the endpoints whose URL contains it are taken for this inbox's. */
export async function checkStripe(services: Services, url = ""): Promise<Finding[]> {
  const issuing = finding(
    "issuing",
    "note",
    `${SYNCHRONOUS} needs its decision in the answer, so it cannot go through an inbox. ` +
      "Give it an endpoint of its own.",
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
  return [...findings, ...(await checkPermissions(services)), ...(await checkEndpoints(services, url)), issuing];
}
