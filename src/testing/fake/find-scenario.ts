import { existsSync } from "node:fs";
import { InboxError } from "../../util/errors.js";
import { readJson } from "../../util/files.js";
import { suggest } from "../../util/validate.js";
import type { FakeAccount } from "./account.js";
import { playExport, readExport } from "./play-export.js";
import { SCENARIOS, type ScenarioName } from "./scenarios.js";
import { readValues, type ScenarioValues } from "./values.js";

/** A scenario's name, or a file that `stripe-inbox export` wrote: its path, its URL or its parsed content. */
export type StoredScenario = ScenarioName | (string & {}) | URL | { events: unknown[]; objects: unknown[] };

export function findScenario<Fake extends FakeAccount>(
  scenario: StoredScenario | ((stripe: Fake) => unknown),
  values?: ScenarioValues,
): (stripe: Fake) => unknown {
  const named = Object.entries(SCENARIOS).find(([name]) => name === scenario)?.[1];
  if (named) {
    const checked = readValues(values);
    return (stripe) => named(stripe, checked);
  }
  if (typeof scenario === "string" && !existsSync(scenario)) {
    const advice = /[./\\]/.test(scenario)
      ? "There is no such file either."
      : suggest(scenario, Object.keys(SCENARIOS));
    throw new InboxError("invalid_option", `There is no scenario "${scenario}". ${advice}`);
  }
  if (values && Object.values(values).some((value) => value !== undefined))
    throw new InboxError("invalid_option", "Only a named scenario takes values.");
  if (typeof scenario === "function") return scenario;
  const exported = readExport(
    typeof scenario === "string" || scenario instanceof URL ? readJson(scenario).value : scenario,
  );
  return (stripe) => playExport(stripe, exported);
}
