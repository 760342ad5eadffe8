import type { Services } from "../app/services.js";
import type { HandlerOptions } from "../routing/options.js";
import { unlessHistory, routeOfFollower, type Target } from "../routing/refreshes.js";
import type { Kind } from "../stripe/kinds.js";
import { listObjects, patientRead } from "../stripe/listing.js";
import { fetchObject } from "../stripe/objects.js";
import { isDeletable } from "../stripe/paths.js";
import type { JsonObject } from "../util/json.js";
import { hasExpansions, isErased, listCopiedIds, readCopies, readCopy, type StoredCopy } from "./objects.sql.js";
import { queueRefresh } from "./queue.js";
import { fingerprintOf, lastKnownChange, ownStateOf } from "./writes.js";

export interface Drift extends Target {
  /**
   * Not in the copy; different in the copy; in the copy, and no longer at Stripe; or right in the copy, but newer than
   * what an `onChange` handler has been given.
   */
  problem: "missing" | "stale" | "gone" | "unhandled";
}

/** Compares the copy of a kind with Stripe. */
export async function verify(
  services: Services,
  kind: Kind,
  account: string | null,
): Promise<{ checked: number; drift: Drift[] }> {
  const { db, reader } = services;
  await services.ready();
  const unlisted = await listCopiedIds(db, kind, account);
  const suspects: Target[] = [];
  let listed = 0;
  for await (const { objects } of listObjects(reader, { kind, read: patientRead(account), livemode: db.livemode })) {
    suspects.push(...(await comparePage(services, kind, account, objects)));
    for (const { id } of objects) unlisted.delete(String(id));
    listed += objects.length;
  }

  const drift: Drift[] = [];
  for (const id of [...suspects.map((suspect) => suspect.id), ...unlisted]) {
    const problem = await lookAgain(services, { kind, id, account }, !unlisted.has(id));
    if (problem) drift.push({ kind, id, account, problem });
  }
  return { checked: listed + unlisted.size, drift };
}

/** What looks wrong in one listed page. An object may only have changed since it was listed. */
export async function comparePage(
  services: Services,
  kind: Kind,
  account: string | null,
  objects: JsonObject[],
): Promise<Drift[]> {
  const ids = objects.map(({ id }) => String(id));
  const copies = await readCopies(services.db, kind, account, ids);
  const drift: Drift[] = [];
  for (const object of objects) {
    const target = { kind, id: String(object.id), account };
    const problem = await problemOf(services, target, object, copies.get(target.id));
    if (problem && !(await isErased(services.db, object))) drift.push({ ...target, problem });
  }
  return drift;
}

/** Compares one object with a new read of it. */
export async function lookAgain(
  services: Services,
  target: Target,
  wasListed: boolean,
): Promise<Drift["problem"] | null> {
  const { db, reader } = services;
  if (wasListed && !(await readCopy(db, target))) return "missing";

  const object = await fetchObject(reader, target.kind, target.id, patientRead(target.account));
  const copy = await readCopy(db, target);
  if (!object || object.deleted === true) return copy && !copy.deleted ? "gone" : null;
  return problemOf(services, target, object, copy);
}

/** Queues a refresh. A handler hears of it if it would have from the event, had that come. */
export async function repair(services: Services, { problem, ...target }: Drift): Promise<void> {
  const followers = services.registry.followers(target.kind, target.account).map(unlessHistory);
  await queueRefresh(services, target, { followers, gone: problem === "gone" && isDeletable(target.kind) });
}

async function problemOf(
  services: Services,
  target: Target,
  object: JsonObject,
  copy?: StoredCopy | null,
): Promise<Drift["problem"] | null> {
  if (!copy) return "missing";
  const same =
    !copy.deleted && (copy.fingerprint === fingerprintOf(object) || ownStateOf(copy.data) === ownStateOf(object));
  if (!same || !hasExpansions(copy, services.settings.expand[target.kind] ?? [])) return "stale";

  const history = await services.ready();
  const behind = services.registry.followers(target.kind, target.account).some((follower) => {
    if (follower.type !== "change") return false;
    const queued = queuedVersionOf(copy, follower.handler, services.registry.handlers.get(follower.handler));
    const changedAt = Math.max(lastKnownChange(object), copy.changedAt ?? 0);
    return queued === undefined
      ? changedAt >= history.firstSecond(routeOfFollower(follower, target))
      : queued < copy.version;
  });
  return behind ? "unhandled" : null;
}

/** The version of the copy that a handler's newest run is for, under any of its names. */
export function queuedVersionOf(copy: StoredCopy, name: string, handler?: HandlerOptions): number | undefined {
  const versions = [name, ...(handler?.formerly ?? [])].flatMap((one) => copy.queuedVersions[one] ?? []);
  return versions.length > 0 ? Math.max(...versions) : undefined;
}
