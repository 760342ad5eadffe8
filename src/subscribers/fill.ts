import type { Services } from "../app/services.js";
import { PaymentLinks } from "../copy/links.js";
import { isErased, readCopy } from "../copy/objects.sql.js";
import { queueRefresh } from "../copy/queue.js";
import { writeCopy } from "../copy/write.sql.js";
import { ownStateOf, toWrite } from "../copy/writes.js";
import { referenceAt } from "../events/envelope.js";
import { unlessHistory } from "../routing/refreshes.js";
import { isTooDeepToList, listAll, type ListPlace } from "../stripe/listing.js";
import { completeObject, fetchObject } from "../stripe/objects.js";
import type { ReadOptions } from "../stripe/reader.js";
import { isForbidden } from "../stripe/refusals.js";
import { codeOf } from "../util/errors.js";
import { isObject, type JsonObject } from "../util/json.js";
import { hasEnded } from "./access.js";
import { accessOf, ownerOf } from "./standing.js";
import { readStandings, storeStanding, type Standing, type Tracked } from "./subscribers.sql.js";
import { trackedSince } from "./walked.js";

/** Stripe's clock may be behind ours. */
const CLOCK_SLACK_SECONDS = 300;
/** These save a read for each subscription. They are not part of its copy. */
const BROUGHT = { latest_invoice: "invoice", customer: "customer" } as const;

export interface Gaps {
  /** Only those made from this time on, in Unix seconds. */
  since?: number | null;
  /** Only the others of this subscription's customer. */
  beside?: JsonObject;
  /** `findUser` is asked about the known ones too. */
  askAgain?: boolean;
  place?: ListPlace;
}

/** Lists the subscriptions that have not ended, and stores those that are not known. */
export async function* fillGaps(
  services: Services,
  read: ReadOptions,
  { since, beside, askAgain, place }: Gaps,
): AsyncGenerator<ListPlace> {
  const { db, reader } = services;
  const own = reader.expansionsOf("subscription");
  const singly = isTooDeepToList(own);
  const created = since ? { gte: Math.floor(since) - CLOCK_SLACK_SECONDS } : undefined;
  const customer = referenceAt(beside, "customer") ?? undefined;

  async function* pages(brought: string[]): AsyncGenerator<ListPlace> {
    const expand = [...(singly ? [] : own), ...brought].map((path) => `data.${path}`);
    const params = { status: undefined, created, customer, expand };
    for await (const page of listAll(reader, { kind: "subscription", read, livemode: db.livemode, params, place })) {
      const known = await readStandings(
        db,
        read.account,
        page.objects.map(({ id }) => String(id)),
      );
      for (const listed of page.objects.filter(({ id }) => id !== beside?.id)) {
        const links = new PaymentLinks(services, read);
        const bare = withoutBrought(links, listed, own);
        const last = known.get(String(listed.id));
        if (last && askAgain) await askOwnerAgain(services, links, last);
        if (last) continue;
        const data = await (singly
          ? fetchObject(reader, "subscription", String(listed.id), read)
          : completeObject(reader, "subscription", bare, read, own));
        if (data) await fillGap(services, links, data);
      }
      yield (place = page.place);
    }
  }
  try {
    yield* pages(Object.keys(BROUGHT));
  } catch (error) {
    // A restricted key need not be able to read customers.
    if (!isForbidden(error)) throw error;
    yield* pages([]);
  }
}

/** Asks `findUser` again about a known subscription, by its copy. Resolves to false if that has failed. */
export async function askOwnerAgain(services: Services, links: PaymentLinks, last: Tracked): Promise<boolean> {
  const { account } = links;
  const copy = await readCopy(services.db, { kind: "subscription", id: last.id, account });
  // A newer copy has a run of its own.
  if (copy?.version !== last.version) return true;
  const owner = await ownerIfAny(services, links, copy.data, last);
  if (owner && (owner.userId !== last.userId || owner.ours !== last.ours)) {
    const standing = { ...last, ...owner, data: copy.data, ended: hasEnded(copy.data), onlyOver: last.version };
    await storeStanding(services.db, account, standing, services.registry.subscriberFollowers(account));
  }
  return owner !== null;
}

/** As `ownerOf`, but one wrong answer must not stop the others. Nor must an error that a sign-up's own run reports. */
async function ownerIfAny(
  ...[services, links, subscription, last]: Parameters<typeof ownerOf>
): Promise<Pick<Standing, "userId" | "ours"> | null> {
  try {
    return await ownerOf(services, links, subscription, last);
  } catch (error) {
    if (codeOf(error) === "invalid_user") return { userId: last?.userId ?? null, ours: true };
    if (!last?.userId && Number(subscription.created) > (await trackedSince(services, links.account))) return null;
    throw error;
  }
}

async function fillGap(services: Services, links: PaymentLinks, data: JsonObject): Promise<void> {
  const { db, registry } = services;
  const { read, account } = links;
  const target = { kind: "subscription" as const, id: String(data.id), account };
  const write = await toWrite(services, target, data, { read });
  const copy = (await writeCopy(db, null, write)) ? { data, version: 1 } : await readCopy(db, target);
  if (!copy && (await isErased(db, data))) return;

  const owner = (await ownerIfAny(services, links, data)) ?? { userId: null, ours: true };
  const state = { id: target.id, version: copy?.version ?? 1, fingerprint: write.fingerprint, data, ended: false };
  const standing = { ...owner, ...(await accessOf(services, links, data)), ...state, onlyOver: null };
  const isNew = Number(data.created) > (await trackedSince(services, account));
  if (!(await storeStanding(db, account, standing, isNew ? [] : registry.subscriberFollowers(account)))) return;
  // Then an event is late, or lost.
  if (isNew || !copy || (copy.data !== data && ownStateOf(copy.data) !== ownStateOf(data)))
    await queueRefresh(services, target, { followers: registry.followers(target.kind, account).map(unlessHistory) });
}

function withoutBrought(links: PaymentLinks, listed: JsonObject, own: string[]): JsonObject {
  const bare = { ...listed };
  for (const [field, kind] of Object.entries(BROUGHT)) {
    const object = listed[field];
    if (!isObject(object)) continue;
    links.know(kind, object);
    if (!own.some((path) => path.split(".")[0] === field)) bare[field] = object.id;
  }
  return bare;
}
