import type { Follow, Target } from "../routing/refreshes.js";
import type { Services } from "../app/services.js";
import { readFact, removeFact, writeFact } from "../db/facts.sql.js";
import { hasExpansions, isErased, readCopy } from "../copy/objects.sql.js";
import { writeCopy } from "../copy/write.sql.js";
import type { Kind } from "../stripe/kinds.js";
import { listObjects, patientRead } from "../stripe/listing.js";
import type { ReadOptions } from "../stripe/reader.js";
import type { JsonObject } from "../util/json.js";
import { queueRefresh } from "../copy/queue.js";
import { toWrite } from "../copy/writes.js";

export interface Backfill {
  kind: Kind;
  account: string | null;
  /** The handlers to run on what is found. */
  run: string[];
}

/** Copies every object of a kind, going on from where an interrupted backfill stopped. Yields each page when it is stored. */
export async function* backfill(services: Services, job: Backfill): AsyncGenerator<JsonObject[]> {
  const { db, reader, registry } = services;
  const { kind, account, run } = job;
  const follows = registry
    .follows(kind, account)
    .filter(({ handler }) => run.includes(handler))
    // An `onChange` handler runs on each, changed or not. A payment handler never runs twice.
    .map((follow) => ({ ...follow, replayed: follow.trigger === "change" }));
  const fact = `backfill place ${JSON.stringify([kind, account, run])}`;
  const place = JSON.parse((await readFact(db, fact)) ?? "null") ?? undefined;

  const read = patientRead(account);
  for await (const page of listObjects(reader, { kind, read, livemode: db.livemode, place })) {
    for (const object of page.objects)
      await take(services, { kind, id: String(object.id), account }, object, { read, follows });
    await writeFact(db, fact, JSON.stringify(page.place));
    yield page.objects;
  }
  await removeFact(db, fact);
}

/** A listed object may already be out of date, so it only ever fills a gap. All else is left to a refresh. */
async function take(
  services: Services,
  target: Target,
  object: JsonObject,
  how: { read: ReadOptions; follows: Follow[] },
): Promise<void> {
  const { db } = services;
  const write = await toWrite(services, target, object, how);
  if ((await writeCopy(db, null, write)) || (await isErased(db, object))) return;
  const copy = await readCopy(db, target);
  const same = copy?.fingerprint === write.fingerprint && hasExpansions(copy, write.expanded ?? []);
  if (!same || write.followers.length > 0) await queueRefresh(services, target, { follows: how.follows });
}
