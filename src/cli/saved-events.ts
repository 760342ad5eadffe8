import { randomBytes } from "node:crypto";
import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { readEnvelope } from "../events/envelope.js";
import { fakeStripe } from "../testing/fake/fake-stripe.js";
import { SCENARIOS } from "../testing/fake/scenarios.js";
import { readJson } from "../util/files.js";
import { at, isObject, type JsonObject } from "../util/json.js";
import { suggest } from "../util/validate.js";
import { usageError } from "./exit.js";

/** The files named, and the `.json` files anywhere under the folders named. */
export function findEventFiles(paths: string[]): string[] {
  return paths.flatMap((path) => {
    if (!existsSync(path)) throw usageError(`${path} does not exist.`);
    if (!statSync(path).isDirectory()) return path;
    const files = readdirSync(path, { recursive: true, encoding: "utf8" })
      .filter((file) => /\.json$/i.test(file) && !/(^|[\\/])\./.test(file))
      .sort(new Intl.Collator("en", { numeric: true }).compare);
    if (files.length === 0) throw usageError(`There are no .json files in ${path}.`);
    return files.map((file) => join(path, file));
  });
}

/** The bodies in a file that holds one event, a JSON array of events, or a list as Stripe's API returns it. */
export function readEventFile(file: string): string[] {
  const { text, value: saved } = readJson(file);
  const list = at(saved, "object") === "list" ? at(saved, "data") : saved;
  const bodies = Array.isArray(list) ? list.map((event) => JSON.stringify(event, null, 2)) : [text];
  if (bodies.length === 0 || !bodies.every(readEnvelope)) {
    throw usageError(`${file} is not a Stripe event, which has an id, a type and a creation time.`);
  }
  return bodies;
}

/** The same event with ids of its own, so that it is neither a duplicate nor a twin of anything. */
export function freshen(body: string, livemode: boolean): string {
  const event: JsonObject = JSON.parse(body);
  const object = event.related_object ?? at(event, "data", "object");
  event.id = freshId("evt");
  event.livemode = livemode;

  if (isObject(object) && "livemode" in object) object.livemode = livemode;
  if (isObject(object) && typeof object.id === "string") {
    const id = freshId(/^([a-z_]+)_/.exec(object.id)?.[1] ?? "obj");
    if (typeof object.url === "string") object.url = object.url.replace(object.id, id);
    object.id = id;
  } else {
    // With no object id to tell them apart, two copies would be twins.
    event.request = { id: freshId("req"), idempotency_key: null };
  }
  return JSON.stringify(event, null, 2);
}

function freshId(prefix: string): string {
  return `${prefix}_${randomBytes(12).toString("hex")}`;
}

/** The body of a new test-mode event of this type, as one of the scenarios raises it. */
export async function sampleEvent(type: string): Promise<string> {
  const stripe = await fakeStripe({ format: type.startsWith("v1.") ? "thin" : "snapshot" });
  stripe.endpoint = { fetch: async () => new Response() };
  for (const scenario of Object.keys(SCENARIOS)) await stripe.play(scenario);
  await stripe.close();

  const event = stripe.events.find((candidate) => candidate.type === type);
  if (event) return JSON.stringify(event, null, 2);
  const types = [...new Set(stripe.events.map((one) => one.type))].sort();
  throw usageError(`${type} is neither a file nor a type that there is a sample of. ${suggest(type, types)}`);
}
