import { isObject, type JsonObject } from "../../util/json.js";

/** A form has only text. These fields hold numbers. */
const NUMERIC = /amount|quantity|count$|balance$|percent|days|timestamp|_(at|end|start|date|anchor)$/;

/** Reads parameters as Stripe's v1 takes them: `items[0][price]=price_1&amount=500`. */
export function parseForm(text: string): JsonObject {
  const root: JsonObject = Object.create(null);
  for (const [name, value] of new URLSearchParams(text)) {
    const keys = name.replaceAll("]", "").split("[");
    const last = keys.pop() ?? "";
    let parent = root;
    for (const key of keys) {
      const child = parent[key];
      parent = isObject(child) ? child : (parent[key] = Object.create(null));
    }
    parent[last || Object.keys(parent).length] = keys.includes("metadata") ? value : typed(last, value);
  }
  return Object(withLists(root));
}

function typed(field: string, value: string): unknown {
  if (value === "true" || value === "false") return value === "true";
  return NUMERIC.test(field) && /^-?\d+(\.\d+)?$/.test(value) && !field.endsWith("_decimal") ? Number(value) : value;
}

function withLists(value: unknown, field = ""): unknown {
  if (!isObject(value)) return value;
  const entries = Object.entries(value).map(([key, part]) => [key, withLists(part, key)]);
  return "0" in value && field !== "metadata" ? entries.map(([, part]) => part) : Object.fromEntries(entries);
}
