import type { JsonObject } from "../../util/json.js";
import { Refusal } from "./refusal.js";

export function limitOf(url: URL): number {
  const limit = Number(url.searchParams.get("limit") ?? 10);
  if (!(limit >= 1 && limit <= 100)) throw new Refusal(400, "The limit must be between 1 and 100.");
  return limit;
}

export function page<Item extends JsonObject>(
  url: URL,
  items: Item[],
  show: (item: Item) => JsonObject = (item) => item,
): JsonObject {
  const [after, before] = [url.searchParams.get("starting_after"), url.searchParams.get("ending_before")];
  if (after && before)
    throw new Refusal(400, "You may only specify one of these parameters: ending_before, starting_after.");
  const cursor = after ?? before;
  const position = cursor ? items.findIndex((item) => item.id === cursor) : -1;
  if (cursor && position < 0) throw new Refusal(400, `No such object: '${cursor}'`, "resource_missing");

  const rest = before ? items.slice(0, position) : items.slice(position + 1);
  const data = before ? rest.slice(-limitOf(url)) : rest.slice(0, limitOf(url));
  return { object: "list", url: url.pathname, has_more: rest.length > data.length, data: data.map(show) };
}
