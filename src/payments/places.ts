import type { FoundUser, UserClues } from "../routing/context.js";
import { at, type JsonObject } from "../util/json.js";

/** The value at the first of these places that has one. The customer is read only if it comes to that. */
export async function lookInPlaces(
  places: readonly string[],
  { reference, customerId, email, metadata }: UserClues,
  readCustomer: (id: string) => Promise<JsonObject | null>,
): Promise<FoundUser> {
  for (const place of places) {
    const [, ofCustomer, key] = /^(customer\.)?metadata\.(.+)$/.exec(place) ?? [];
    const holder = ofCustomer ? customerId && (await readCustomer(customerId))?.metadata : metadata;
    const value = key === undefined ? at({ reference, customer: customerId, email }, place) : at(holder, key);
    if (typeof value === "string" && value.trim() !== "") return value;
  }
  return null;
}
