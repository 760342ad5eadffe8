import * as z from "zod";
import { codeOf } from "../util/errors.js";
import { textAt, type JsonObject } from "../util/json.js";
import { ENTITLEMENTS, type Kind } from "./kinds.js";
import { listWhole, pathOfList, type ListParams } from "./lists.js";
import { completeObject, fetchObject } from "./objects.js";
import type { Reader, ReadOptions } from "./reader.js";
import { ifForbidden } from "./refusals.js";

/** Stripe expands four levels deep, and in a list `data` is the first. */
export const MAX_EXPAND_DEPTH = 4;

/** A kind can take several lists. This is a page's place in them. */
export const listPlace = z.object({ list: z.number(), after: z.string().optional() });
export type ListPlace = z.output<typeof listPlace>;

export interface Listing<K extends Kind = Kind> {
  kind: K;
  read: ReadOptions;
  livemode: boolean;
  params?: Partial<ListParams[K]>;
  /** Goes on from here. */
  place?: ListPlace;
}

export interface ListedPage {
  objects: JsonObject[];
  place: ListPlace;
}

/** Without these filters, Stripe leaves objects out. No snapshot event announces an open Checkout Session. */
const FILTERS: { [K in Kind]?: Partial<ListParams[K]>[] } = {
  subscription: [{ status: "all" }],
  "checkout.session": [{ status: "complete" }],
  price: [{ active: true }, { active: false }],
};

/** Objects on a test clock are listed only by their clock, or by their customer. */
const BY_CLOCK: Kind[] = ["customer", "subscription"];
const BY_CUSTOMER_ON_CLOCK: Kind[] = ["subscription_schedule", "invoice"];

export function patientRead(account: string | null, signal?: AbortSignal): ReadOptions {
  return { account, patienceMs: 120_000, signal };
}

/** Pages of all objects of a kind, as the lists give them. */
export async function* listAll<K extends Kind>(reader: Reader, listing: Listing<K>): AsyncGenerator<ListedPage> {
  const { kind, read, params, place = { list: 0 } } = listing;
  let index = -1;
  for await (const filter of filtersFor(reader, listing)) {
    if (++index < place.list) continue;
    const after = index === place.list ? place.after : undefined;
    const ofClock = "test_clock" in filter || "customer" in filter;
    try {
      for await (const page of reader.pages(pathOfList(kind), { ...filter, ...params, starting_after: after }, read)) {
        const objects = page.filter((object) => ofClock || !object.test_clock || !canBeOnClock(kind));
        const last = textAt(page.at(-1), "id");
        // An empty page ends its list. A caller that stops after each page would otherwise read it for ever.
        yield { objects, place: last ? { list: index, after: last } : { list: index + 1 } };
      }
    } catch (error) {
      if (!after || codeOf(error) !== "resource_missing") throw error;
      // The object that it stopped at has been deleted since.
      return yield* listAll(reader, { ...listing, place: { list: index } });
    }
  }
}

/** The same, with each object as a refresh would read it. */
export async function* listObjects(reader: Reader, listing: Listing): AsyncGenerator<ListedPage> {
  const { kind, read } = listing;
  const expand = reader.expansionsOf(kind);
  const singly = kind === ENTITLEMENTS || isTooDeepToList(expand);
  const params = { ...listing.params, expand: singly ? [] : expand.map((path) => `data.${path}`) };
  for await (const page of listAll(reader, { ...listing, kind: kind === ENTITLEMENTS ? "customer" : kind, params })) {
    const objects: JsonObject[] = [];
    for (const listed of page.objects) {
      const object = await (singly
        ? fetchObject(reader, kind, String(listed.id), read)
        : completeObject(reader, kind, listed, read, expand));
      if (object) objects.push(object);
    }
    yield { ...page, objects };
  }
}

export function isTooDeepToList(expand: string[]): boolean {
  return expand.some((path) => path.split(".").length === MAX_EXPAND_DEPTH);
}

function canBeOnClock(kind: Kind): boolean {
  return BY_CLOCK.includes(kind) || BY_CUSTOMER_ON_CLOCK.includes(kind);
}

async function* filtersFor(
  reader: Reader,
  { kind, read, livemode }: Pick<Listing, "kind" | "read" | "livemode">,
): AsyncGenerator<object> {
  const filters = FILTERS[kind] ?? [{}];
  yield* filters;
  if (livemode || !canBeOnClock(kind)) return;

  // A restricted key needs no right to read test clocks. Without it, their objects are left out.
  const clocks = await listWhole(reader, "test_clock", {}, read).catch(ifForbidden([]));
  for (const { id } of clocks) {
    const ofClock = { test_clock: String(id) } satisfies ListParams["customer"] & ListParams["subscription"];
    if (BY_CLOCK.includes(kind)) yield { ...filters[0], ...ofClock };
    else for (const customer of await listWhole(reader, "customer", ofClock, read)) yield { customer: customer.id };
  }
}
