import type { Services } from "../app/services.js";
import { readFact } from "../db/facts.sql.js";
import { verifiedFact } from "../receive/notices.js";
import {
  createDestination,
  listDestinations,
  serves,
  setEnabled,
  setTypes,
  type Channel,
  type Destination,
} from "../stripe/destinations.js";
import { releaseOf, SDK_RELEASE, SDK_VERSION } from "../stripe/versions.js";
import { neededTypes } from "./needed-events.js";
import { assertSchemaUsable } from "./schema.js";

/** One thing to do at Stripe. None removes a type: other code, or this code after a rollback, may need it. */
export type EndpointChange =
  | { action: "create"; types: string[] }
  | { action: "subscribe"; endpoint: Destination; types: string[] }
  | { action: "enable" | "disable"; endpoint: Destination };

export interface EndpointPlan {
  /** The endpoint at this URL that is in the SDK's API version. */
  current: Destination | undefined;
  /** Those in another version that are still enabled. A version cannot be changed, so they are replaced. */
  outdated: Destination[];
  /** Subscribed to, and needed by no handler. */
  unneeded: string[];
  changes: EndpointChange[];
}

/** Compares the endpoints at this URL with what the handlers need. */
export async function planEndpoint(services: Services, url: string, channel: Channel): Promise<EndpointPlan> {
  const { destinations, incomplete } = await listDestinations(services.reader);
  if (incomplete && channel.format === "thin") throw incomplete;
  const ours = destinations
    .filter((one) => serves(one, channel) && addressOf(one.url) === addressOf(url))
    .sort((a, b) => Number(b.enabled) - Number(a.enabled));
  const isCurrent = ({ format, apiVersion }: Destination): boolean =>
    format === "thin" || releaseOf(apiVersion ?? "") === SDK_RELEASE;
  const current = ours.find(isCurrent);
  const outdated = ours.filter((one) => one.enabled && !isCurrent(one));

  const needed = neededTypes(services.registry, channel);
  const wanted = union(needed, ...outdated.map(({ types }) => types));
  const changes: EndpointChange[] = [];
  const subscribe = (endpoint: Destination, all: string[]): void => {
    const types = endpoint.types.includes("*") ? [] : all.filter((type) => !endpoint.types.includes(type));
    if (types.length > 0) changes.push({ action: "subscribe", endpoint, types });
  };

  if (current) subscribe(current, wanted);
  else changes.push({ action: "create", types: wanted });
  if (current?.enabled === false) changes.push({ action: "enable", endpoint: current });
  const replaced = outdated.length > 0 && current?.enabled && (await hasVerified(services, current));
  for (const endpoint of outdated) {
    if (replaced) changes.push({ action: "disable", endpoint });
    else subscribe(endpoint, needed);
  }
  const unneeded = needed.includes("*") ? [] : (current?.types ?? wanted).filter((type) => !needed.includes(type));
  return { current, outdated, unneeded, changes };
}

/** Resolves to the id and the signing secret, if the change makes an endpoint. */
export async function applyChange(
  { reader }: Services,
  url: string,
  channel: Channel,
  change: EndpointChange,
): Promise<{ id: string; secret: string | null } | void> {
  if (change.action === "create") return createDestination(reader, url, channel, change.types);
  if (change.action === "subscribe")
    return setTypes(reader, change.endpoint, union(change.endpoint.types, change.types));
  return setEnabled(reader, change.endpoint, change.action === "enable");
}

/** Whether the deployed inbox has accepted a delivery in the new endpoint's version, and so has its secret. */
async function hasVerified(services: Services, { createdMs }: Destination): Promise<boolean> {
  if (!services.settings.database) return false;
  await assertSchemaUsable(services);
  return Number(await readFact(services.db, verifiedFact(SDK_VERSION))) >= createdMs;
}

function union(...lists: string[][]): string[] {
  return [...new Set(lists.flat())].sort();
}

/** Stripe's own guide tells two endpoints of one application apart by their query. */
function addressOf(url: string): string {
  const { origin = url, pathname = "" } = URL.canParse(url) ? new URL(url) : {};
  return origin + pathname.replace(/\/$/, "");
}
