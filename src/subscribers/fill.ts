import type { Services } from "../app/services.js";
import { PaymentLinks } from "../copy/links.js";
import { readCopy } from "../copy/objects.sql.js";
import { queueRefresh } from "../copy/queue.js";
import { writeCopy } from "../copy/write.sql.js";
import { toWrite } from "../copy/writes.js";
import { readFact, writeFact } from "../db/facts.sql.js";
import { routeOfFollower, unlessHistory } from "../routing/refreshes.js";
import { TRACKER } from "../routing/subscribers.js";
import { isTooDeepToList, listAll, type ListPlace } from "../stripe/listing.js";
import { completeObject, fetchObject } from "../stripe/objects.js";
import type { ReadOptions } from "../stripe/reader.js";
import { codeOf } from "../util/errors.js";
import { at, isObject, type JsonObject } from "../util/json.js";
import { digest } from "../util/text.js";
import { hasEnded } from "./access.js";
import { accessOf, ownerOf } from "./standing.js";
import { readStandings, storeStanding, type Standing } from "./subscribers.sql.js";

/** Stripe's clock may be behind ours. */
const CLOCK_SLACK_SECONDS = 300;
/** These save a read for each subscription. They are not part of its copy. */
const BROUGHT = { latest_invoice: "invoice", customer: "customer" } as const;

/** When subscriptions began to be tracked in this account. In Unix seconds. */
export async function trackedSince(services: Services, account: string | null): Promise<number> {
  const route = routeOfFollower({ handler: TRACKER, type: "change" }, { kind: "subscription", account });
  return (await services.ready()).firstSecond(route);
}

/** Every subscription that was made before this time, and had not ended, is known. Null before the first walk. */
export async function listedThrough(services: Services, account: string | null): Promise<number | null> {
  const through = Number(await readFact(services.db, `subscriptions listed ${account}`));
  return through >= (await trackedSince(services, account)) ? through : null;
}

export async function noteListed(services: Services, account: string | null, beganAt: number): Promise<void> {
  const through = Math.max(beganAt, await trackedSince(services, account));
  await writeFact(services.db, `subscriptions listed ${account}`, String(through));
}

/** Whether all subscriptions are known, and have been judged by this code's rule or, with `anyRule`, by any. */
export async function isWalked(services: Services, account: string | null, anyRule = false): Promise<boolean> {
  if ((await listedThrough(services, account)) === null) return false;
  return anyRule || (await rulesWalked(services, account)).includes(ruleOf(services));
}

/** It remembers a few rules, since two bundles of one application can differ in the text of theirs. */
export async function noteWalked(services: Services, account: string | null): Promise<void> {
  const rules = new Set([ruleOf(services), ...(await rulesWalked(services, account))]);
  await writeFact(services.db, `access rules ${account}`, [...rules].slice(0, 3).join(" "));
}

/** Lists the subscriptions that have not ended, from `since` on, and stores those that are not known. No handler runs. */
export async function* fillGaps(
  services: Services,
  read: ReadOptions,
  since: number | null,
  place?: ListPlace,
): AsyncGenerator<ListPlace> {
  const { db, reader } = services;
  const own = reader.expansionsOf("subscription");
  const singly = isTooDeepToList(own);
  const created = since === null ? undefined : { gte: Math.floor(since) - CLOCK_SLACK_SECONDS };

  async function* pages(brought: string[]): AsyncGenerator<ListPlace> {
    const expand = [...(singly ? [] : own), ...brought].map((path) => `data.${path}`);
    const params = { status: undefined, created, expand };
    for await (const page of listAll(reader, { kind: "subscription", read, livemode: db.livemode, params, place })) {
      const known = await readStandings(
        db,
        read.account,
        page.objects.map(({ id }) => String(id)),
      );
      for (const listed of page.objects.filter(({ id }) => !known.has(String(id)))) {
        const links = new PaymentLinks(services, read);
        const bare = withoutBrought(links, listed, own);
        const data = await (singly
          ? fetchObject(reader, "subscription", String(listed.id), read)
          : completeObject(reader, "subscription", bare, read, own));
        if (data) await fillGap(services, links, read, data);
      }
      yield (place = page.place);
    }
  }
  try {
    yield* pages(Object.keys(BROUGHT));
  } catch (error) {
    // A restricted key need not be able to read customers.
    if (at(error, "statusCode") !== 403) throw error;
    yield* pages([]);
  }
}

/** As `ownerOf`, for a walk, which one wrong answer must not stop. */
export function ownerIfValid(
  ...[services, links, subscription, last]: Parameters<typeof ownerOf>
): Promise<Pick<Standing, "userId" | "ours">> {
  return ownerOf(services, links, subscription, last).catch((error: unknown) =>
    codeOf(error) === "invalid_user" ? { userId: null, ours: true } : Promise.reject(error),
  );
}

async function fillGap(services: Services, links: PaymentLinks, read: ReadOptions, data: JsonObject): Promise<void> {
  const { db, registry } = services;
  const target = { kind: "subscription" as const, id: String(data.id), account: read.account };
  const write = await toWrite(services, target, data, { read });
  const isCopied = await writeCopy(db, null, write);
  const copy = isCopied ? { ...write, version: 1 } : await readCopy(db, target);
  if (!copy) return;

  const standing = { ...(await ownerIfValid(services, links, data)), ...(await accessOf(services, links, data)) };
  const state = { id: target.id, version: copy.version, fingerprint: write.fingerprint, data, ended: hasEnded(data) };
  if (!(await storeStanding(db, read.account, { ...standing, ...state, onlyOver: null }))) return;
  // Then an event is late, or lost.
  if (copy.fingerprint !== write.fingerprint || Number(data.created) > (await trackedSince(services, read.account)))
    await queueRefresh(services, target, {
      followers: registry.followers(target.kind, read.account).map(unlessHistory),
    });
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

function ruleOf({ settings }: Services): string {
  return digest(String(settings.givesAccess)).slice(0, 12);
}

async function rulesWalked({ db }: Services, account: string | null): Promise<string[]> {
  return (await readFact(db, `access rules ${account}`))?.split(" ") ?? [];
}
