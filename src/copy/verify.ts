import type { Target } from "../handlers/refreshes.js";
import type { Services } from "../services.js";
import { isErased, readCopy, readFingerprints } from "../store/objects.js";
import type { Kind } from "../stripe/kinds.js";
import { listObjects, patientRead } from "../stripe/listing.js";
import { fetchObject } from "../stripe/objects.js";
import { isDeletable } from "../stripe/paths.js";
import { queueRefresh } from "./queue.js";
import { fingerprintOf } from "./writes.js";

export interface Drift extends Target {
  /** Not in the copy; different in the copy; or in the copy, and no longer at Stripe. */
  problem: "missing" | "stale" | "gone";
}

/** Compares the copy of a kind with Stripe. */
export async function verify(
  services: Services,
  kind: Kind,
  account: string | null,
): Promise<{ checked: number; drift: Drift[] }> {
  const unlisted = await readFingerprints(services.db, kind, account);
  const suspects: string[] = [];
  let listed = 0;
  for await (const page of listObjects(services.reader, kind, patientRead(account))) {
    for (const object of page) {
      const id = String(object.id);
      if (unlisted.get(id) !== fingerprintOf(object) && !(await isErased(services.db, object))) suspects.push(id);
      unlisted.delete(id);
      listed++;
    }
  }

  const drift: Drift[] = [];
  for (const id of [...suspects, ...unlisted.keys()]) {
    const problem = await lookAgain(services, { kind, id, account }, !unlisted.has(id));
    if (problem) drift.push({ kind, id, account, problem });
  }
  return { checked: listed + unlisted.size, drift };
}

/** An object may have changed while the list was being read. That is not drift. */
export async function lookAgain(
  { db, reader }: Services,
  target: Target,
  wasListed: boolean,
): Promise<Drift["problem"] | null> {
  if (wasListed && !(await readCopy(db, target))) return "missing";

  const object = await fetchObject(reader, target.kind, target.id, patientRead(target.account));
  const copy = await readCopy(db, target);
  if (!object || object.deleted === true) return copy && !copy.deleted ? "gone" : null;
  if (copy?.fingerprint === fingerprintOf(object)) return null;
  return copy ? "stale" : "missing";
}

/** Queues a refresh. `onChange` hears of an object that it knew or that is newer than it, as it would have from the event. */
export async function repair(services: Services, { problem, ...target }: Drift): Promise<void> {
  const limited = ({ trigger }: { trigger: string }): boolean => trigger === "payment" || problem === "missing";
  const follows = (await services.ready()).limit(target.kind, services.registry.follows(target.kind), limited);
  await queueRefresh(services, target, follows, problem === "gone" && isDeletable(target.kind));
}
