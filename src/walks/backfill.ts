import type { Services } from "../app/services.js";
import { PaymentLinks } from "../copy/links.js";
import { hasExpansions, isErased, readCopy } from "../copy/objects.sql.js";
import { queueRefresh } from "../copy/queue.js";
import { writeCopy } from "../copy/write.sql.js";
import { toWrite } from "../copy/writes.js";
import { paymentRuns } from "../payments/follow.js";
import { endChore, readPlace, savePlace } from "../queue/chores.sql.js";
import { BACKFILL } from "../routing/chores.js";
import type { Follower, Target } from "../routing/refreshes.js";
import type { Kind } from "../stripe/kinds.js";
import { listObjects, listPlace, patientRead } from "../stripe/listing.js";
import type { ReadOptions } from "../stripe/reader.js";
import type { JsonObject } from "../util/json.js";

export interface Backfill {
  kind: Kind;
  account: string | null;
  /** The handlers to run on what is found. */
  run: string[];
}

/** Copies every object of a kind, going on from where an interrupted backfill stopped. Yields each stored page. */
export async function* backfill(services: Services, job: Backfill): AsyncGenerator<JsonObject[]> {
  const { db, reader, registry } = services;
  const { kind, account, run } = job;
  const followers = registry.followersToRun(kind, account, run);
  const chore = { handler: BACKFILL, topic: `chore ${JSON.stringify(run)};`, kind, account };
  const place = listPlace.optional().parse((await readPlace(db, chore)).place);

  const read = patientRead(account);
  for await (const page of listObjects(reader, { kind, read, livemode: db.livemode, place })) {
    for (const object of page.objects)
      await take(services, { kind, id: String(object.id), account }, object, { read, followers });
    await savePlace(db, chore, { place: page.place });
    yield page.objects;
  }
  await endChore(db, chore);
}

/** A listed object may already be out of date, so it only ever fills a gap. All else is left to a refresh. */
async function take(
  services: Services,
  target: Target,
  object: JsonObject,
  how: { read: ReadOptions; followers: Follower[] },
): Promise<void> {
  const { db } = services;
  const runs = await paymentRuns(services, new PaymentLinks(services, how.read), object, how.followers);
  const write = await toWrite(services, target, object, { ...how, paymentRuns: runs === "undecided" ? [] : runs });
  if (runs === "undecided") await queueRefresh(services, target, { followers: how.followers });
  if ((await writeCopy(db, null, write)) || (await isErased(db, object))) return;
  const copy = await readCopy(db, target);
  const same = copy?.fingerprint === write.fingerprint && hasExpansions(copy, write.expanded ?? []);
  if (!same || write.followers.length > 0) await queueRefresh(services, target, { followers: how.followers });
}
