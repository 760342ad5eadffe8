import type { Follow, Target } from "../handlers/refreshes.js";
import type { Services } from "../services.js";
import { readFact, removeFact, writeFact } from "../store/facts.js";
import { isErased, readCopy, writeCopy } from "../store/objects.js";
import type { Kind } from "../stripe/kinds.js";
import { listObjects, patientRead } from "../stripe/listing.js";
import { codeOf } from "../util/errors.js";
import { textAt, type JsonObject } from "../util/json.js";
import { queueRefresh } from "./queue.js";
import { toWrite } from "./writes.js";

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
  const follows = registry.follows(kind).filter(({ handler }) => run.includes(handler));
  const place = `backfill ${JSON.stringify([kind, account, follows])}`;
  const after = await readFact(db, place);

  try {
    for await (const page of listObjects(reader, kind, patientRead(account), after ? { starting_after: after } : {})) {
      for (const object of page) await take(services, { kind, id: String(object.id), account }, object, follows);
      const last = textAt(page.at(-1), "id");
      if (last) await writeFact(db, place, last);
      yield page;
    }
    await removeFact(db, place);
  } catch (error) {
    if (!after || codeOf(error) !== "resource_missing") throw error;
    // The object that it stopped at has been deleted since.
    await removeFact(db, place);
    yield* backfill(services, job);
  }
}

/** A listed object may already be out of date, so it only ever fills a gap. All else is left to a refresh. */
async function take(services: Services, target: Target, object: JsonObject, follows: Follow[]): Promise<void> {
  const { db } = services;
  const write = toWrite(services, target, object, { follows });
  if ((await writeCopy(db, null, write)) || (await isErased(db, object))) return;
  const same = (await readCopy(db, target))?.fingerprint === write.fingerprint;
  if (!same || write.followers.length > 0) await queueRefresh(services, target, follows);
}
