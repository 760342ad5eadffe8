import type { Settings } from "../app/settings.js";
import { customerOf, emailOf, referenceAt } from "../events/envelope.js";
import { boughtIn } from "../payments/clues.js";
import { lookInPlaces } from "../payments/places.js";
import { asUserId, isFound } from "../payments/user.js";
import type { FoundUser, UserClues } from "../routing/context.js";
import type { Kind } from "../stripe/kinds.js";
import type { ListName, ListParams } from "../stripe/lists.js";
import { firstPaymentOf } from "../subscribers/access.js";
import { passesRule } from "../subscribers/standing.js";
import { codeOf } from "../util/errors.js";
import { at, isObject, type JsonObject } from "../util/json.js";

const MAX_EXAMPLES = 5;
/** So that memory stays small where every subscription has keys and values of its own. */
const MAX_PLACES = 200;
const MAX_VALUES = 100;

export interface Lists {
  all<K extends Kind>(kind: K, params: Partial<ListParams[K]>): AsyncGenerator<JsonObject>;
  whole<Name extends ListName>(name: Name, params: ListParams[Name]): Promise<JsonObject[]>;
}

/** How the subscriptions that Stripe has would fare under the config's `findUser`. */
export interface SubscriberReport {
  withAccess: number;
  /** Of those. */
  notOurs: number;
  /** The prices of those that are not ours, with how many have each. A forgotten price of our own shows here. */
  otherPrices: Record<string, number>;
  withoutUser: number;
  examples: string[];
  /** Where those without a user have a value that can be an id, best first. */
  places: { place: string; finds: number }[];
}

/** What a subscription's Checkout Session says of its user. */
export type SessionClues = Pick<UserClues, "reference" | "metadata">;

export async function judgeSubscribers(
  settings: Settings,
  lists: Lists,
  sessions: ReadonlyMap<string, SessionClues>,
): Promise<SubscriberReport> {
  const report = { withAccess: 0, notOurs: 0, withoutUser: 0, examples: new Array<string>() };
  const otherPrices: Record<string, number> = {};
  const places = new Map<string, { finds: number; values: Set<unknown>; customers: Set<unknown> }>();

  const params = { status: undefined, expand: ["data.customer", "data.latest_invoice"] };
  for await (const subscription of lists.all("subscription", params)) {
    if (!(await hasAccess(settings, lists, subscription))) continue;
    report.withAccess++;
    const customer = isObject(subscription.customer) ? subscription.customer : null;
    const clues = cluesOf(subscription, sessions.get(String(subscription.id)));
    const found = await userOf(settings, clues, customer);
    if (found === false) {
      report.notOurs++;
      for (const price of clues.prices) otherPrices[price] = (otherPrices[price] ?? 0) + 1;
    }
    if (found === false || isFound(found)) continue;
    if (report.withoutUser++ < MAX_EXAMPLES) report.examples.push(String(subscription.id));

    for (const [place, value] of valuesByPlace(clues, customer)) {
      const seen = places.get(place) ?? { finds: 0, values: new Set(), customers: new Set() };
      if (places.size < MAX_PLACES) places.set(place, seen);
      seen.finds++;
      if (seen.customers.size >= MAX_VALUES) continue;
      seen.values.add(value);
      seen.customers.add(clues.customerId);
    }
  }

  // A value that many customers share, such as a plan's name, is no user's id.
  const candidates = [...places].filter(([, { values, customers }]) => values.size > customers.size / 2);
  const soundsLikeId = (place: string): number => Number(/user|account|team|org|workspace|id$|reference/i.test(place));
  const best = candidates
    .map(([place, { finds }]) => ({ place, finds }))
    .sort((a, b) => soundsLikeId(b.place) - soundsLikeId(a.place) || b.finds - a.finds);
  return { ...report, otherPrices, places: best.slice(0, MAX_EXAMPLES) };
}

async function hasAccess(settings: Settings, lists: Lists, listed: JsonObject): Promise<boolean> {
  if (!(await passesRule({ settings }, listed))) return false;
  if (settings.givesAccess || listed.trial_end || at(listed, "latest_invoice", "status") === "paid") return true;
  return firstPaymentOf(await lists.whole("invoice", { subscription: String(listed.id) })) !== "failed";
}

function cluesOf(subscription: JsonObject, session?: SessionClues): UserClues {
  return {
    ...boughtIn(subscription),
    customerId: customerOf(null, subscription),
    reference: session?.reference ?? null,
    metadata: { ...session?.metadata, ...Object(subscription.metadata) },
    email: emailOf(subscription.customer),
    account: null,
  };
}

async function userOf({ findUser }: Settings, clues: UserClues, customer: JsonObject | null): Promise<FoundUser> {
  const found = await (typeof findUser === "function"
    ? findUser(clues)
    : lookInPlaces(findUser ?? ["reference"], clues, async () => customer));
  try {
    return isFound(found) ? asUserId(found) : found;
  } catch (error) {
    if (codeOf(error) === "invalid_user") return null;
    throw error;
  }
}

function valuesByPlace({ reference, metadata }: UserClues, customer: JsonObject | null): [string, unknown][] {
  const within = (start: string, values: unknown): [string, unknown][] =>
    Object.entries(Object(values)).map(([key, value]) => [start + key, value]);
  const all = [
    ...within("", { reference }),
    ...within("metadata.", metadata),
    ...within("customer.metadata.", customer?.metadata),
  ];
  return all.filter(([, value]) => typeof value === "string" && value.trim() !== "");
}

export function sessionCluesOf(session: JsonObject): [subscription: string, SessionClues] | null {
  const [id, reference] = [referenceAt(session, "subscription"), referenceAt(session, "client_reference_id")];
  return id ? [id, { reference, metadata: Object(session.metadata) }] : null;
}
