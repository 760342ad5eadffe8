import type { PaymentLinks } from "../copy/links.js";
import type { FoundUser, UserClues } from "../routing/context.js";
import { at } from "../util/json.js";

/** The value at the first of these places that has one. */
export async function lookInPlaces(
  links: PaymentLinks,
  places: readonly string[],
  clues: UserClues,
): Promise<FoundUser> {
  for (const place of places) {
    const value = await valueAt(links, place, clues);
    if (typeof value === "string" && value.trim() !== "") return value;
  }
  return null;
}

async function valueAt(links: PaymentLinks, place: string, clues: UserClues): Promise<unknown> {
  const { reference, customerId, email, metadata } = clues;
  const [, ofCustomer, key] = /^(customer\.)?metadata\.(.+)$/.exec(place) ?? [];
  if (key === undefined) return at({ reference, customer: customerId, email }, place);
  return at(ofCustomer ? customerId && (await links.object("customer", customerId))?.metadata : metadata, key);
}
