import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { formatOf, matches } from "../events/patterns.js";

/** Where each SDK declares its events, from the folder of its main file. Before 13 it does not. */
const DECLARATIONS = [
  "resources/Events.d.ts",
  "resources/V2/Core/Events.d.ts",
  "../types/EventTypes.d.ts",
  "../types/V2/EventTypes.d.ts",
  "../types/V2/Core/EventTypes.d.ts",
];

/** Its answer is a decision, so it cannot go through an inbox. */
export const SYNCHRONOUS = "issuing_authorization.request";

/**
 * Stripe takes whole names, or `*` for all snapshot events.
 * So a pattern becomes the types that the installed SDK knows.
 * If it knows none, a snapshot pattern becomes `*`, and a thin one stays for Stripe to refuse.
 */
export function typesMatching(patterns: string[]): string[] {
  const known = patterns.some((pattern) => pattern.endsWith(".*")) ? typesOfSdk() : [];
  const types = patterns.flatMap((pattern) => {
    if (!pattern.endsWith(".*")) return pattern;
    const found = known.filter((type) => type !== SYNCHRONOUS && matches([pattern], { type }));
    return found.length > 0 ? found : formatOf(pattern) === "snapshot" ? "*" : pattern;
  });
  return types.includes("*") ? ["*"] : [...new Set(types)].sort();
}

/** The SDK has the names only as types. */
function typesOfSdk(): string[] {
  try {
    const folder = dirname(createRequire(import.meta.url).resolve("stripe"));
    const files = DECLARATIONS.map((file) => join(folder, file)).filter(existsSync);
    return files.flatMap((file) => readFileSync(file, "utf8").match(/(?<=\stype: ')\w+\.[\w.[\]]+(?=';)/g) ?? []);
  } catch {
    return []; // This code is in a bundle.
  }
}
