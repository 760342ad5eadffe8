/*
 * A recording is what one Stripe account said: `{ exchanges, events, objects }`. An exchange is
 * `{ method, path, account, status, api_version, body }`, where `body` is the answer.
 */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";

const folder = process.env.PUBLISHED_RECORDINGS;

/** By name. Stripe's real answers, as other projects have recorded them. The repository does not hold them. */
export const published = Object.fromEntries(
  (folder && existsSync(folder) ? readdirSync(folder) : [])
    .filter((file) => file.endsWith(".json"))
    .map((file) => [basename(file, ".json"), JSON.parse(readFileSync(join(folder, file), "utf8"))]),
);

export const idOf = (reference) => reference?.id ?? reference ?? null;

/** Every object in a value, at any depth. A plan is left out, since it has the id of its price. */
export function objectsIn(value) {
  if (typeof value !== "object" || value === null) return [];
  return [
    ...(value.id && value.object && value.object !== "plan" ? [value] : []),
    ...Object.values(value).flatMap(objectsIn),
  ];
}

/** Every state of every object that a recording shows, oldest first. `at` is the place of the exchange that shows it. */
export function statesIn({ objects, events, exchanges }) {
  return [
    ...objectsIn(objects).map((object) => ({ object, at: -1 })),
    ...events.flatMap(({ data, api_version: version }) =>
      objectsIn(data.object).map((object) => ({ object, version, at: -1 })),
    ),
    ...exchanges.flatMap(({ body, api_version: version, account, path }, at) =>
      path.startsWith("/v1/events") ? [] : objectsIn(body).map((object) => ({ object, version, account, at })),
    ),
  ];
}
