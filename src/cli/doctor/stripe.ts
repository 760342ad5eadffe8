import type { Services } from "../../app/services.js";
import { neededLists } from "../../operate/needed-lists.js";
import { SYNCHRONOUS } from "../../stripe/event-types.js";
import { pathOfList } from "../../stripe/lists.js";
import { isOrganisationKey, withQuery } from "../../stripe/reader.js";
import { at, textAt } from "../../util/json.js";
import { describeError } from "../../util/text.js";
import { checkEndpoints } from "./endpoints.js";
import { checkClock, finding, type Finding } from "./finding.js";

/** Stripe names it as in `Prices Read ('plan_read')`. Older messages have `'rak_plan_read'`. */
const PERMISSION = /(?<=\(')\w+(?='\))|\brak_\w+/;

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

/** Tries one read of each list that the handlers depend on. A restricted key can be refused any of them. */
async function checkPermissions({ registry, reader, settings }: Services): Promise<Finding[]> {
  if (isOrganisationKey(settings.apiKey)) return [];
  const lists = neededLists(registry);
  const findings: Finding[] = [];
  for (const name of lists) {
    await reader
      .get(withQuery(pathOfList(name), { limit: 1 }), { account: null, patienceMs: 10_000 })
      .catch((error: unknown) => {
        const status = at(error, "statusCode");
        const permission = PERMISSION.exec(textAt(error, "message") ?? "")?.[0];
        if (status === 403) {
          const named = permission ? `: the permission ${permission}` : "";
          const fix = `Give it read access to ${pathOfList(name)}${named}.`;
          findings.push(
            finding("permissions", "problem", `The key cannot read ${name}, which the handlers need.`, fix),
          );
        } else if (status !== 400) {
          // A 400 only asks for a parameter, so the key has been let in.
          findings.push(
            finding("permissions", "warning", `Reading ${name} could not be checked: ${describeError(error)}`),
          );
        }
      });
  }
  return findings.length > 0 || lists.size === 0
    ? findings
    : [finding("permissions", "ok", "The key can read all that the handlers need.")];
}
