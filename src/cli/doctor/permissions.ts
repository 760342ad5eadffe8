import { neededLists } from "../../operate/needed-lists.js";
import type { Services } from "../../app/services.js";
import { pathOfList } from "../../stripe/lists.js";
import { isOrganisationKey, withQuery } from "../../stripe/reader.js";
import { at, textAt } from "../../util/json.js";
import { describeError } from "../../util/text.js";
import { finding, type Finding } from "./finding.js";

/** Stripe names it as in `Prices Read ('plan_read')`. Older messages have `'rak_plan_read'`. */
const PERMISSION = /(?<=\(')\w+(?='\))|\brak_\w+/;

/** Tries one read of each list that the handlers depend on. A restricted key can be refused any of them. */
export async function checkPermissions({ registry, reader, settings }: Services): Promise<Finding[]> {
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
