import type { Kind } from "../api/kinds.js";
import { readMark, removeMark, writeMark } from "../store/marks.js";
import { isErased, readCopy, writeCopy } from "../store/objects.js";
import { queueRefresh } from "../store/refreshes.js";
import { codeOf } from "../util/errors.js";
import { textAt, type JsonObject } from "../util/json.js";
import { toWrite, type Follow, type Target } from "./copies.js";
import { listObjects, patientRead } from "./listing.js";
import type { SyncParts } from "./parts.js";
import { refreshRun } from "./refresh.js";

export interface Backfill {
  kind: Kind;
  account: string | null;
  /** The handlers to run on what is found. */
  run: string[];
}

/** Copies every object of a kind, going on from where an interrupted backfill stopped. Yields each page when it is stored. */
export async function* backfill(parts: SyncParts, job: Backfill): AsyncGenerator<JsonObject[]> {
  const { db, reader, registry } = parts;
  const { kind, account, run } = job;
  const follows = registry.follows(kind).filter(({ handler }) => run.includes(handler));
  const mark = `backfill ${JSON.stringify([kind, account, follows])}`;
  const after = await readMark(db, mark);

  try {
    for await (const page of listObjects(reader, kind, patientRead(account), after ? { starting_after: after } : {})) {
      for (const object of page) await take(parts, { kind, id: String(object.id), account }, object, follows);
      const last = textAt(page.at(-1), "id");
      if (last) await writeMark(db, mark, last);
      yield page;
    }
    await removeMark(db, mark);
  } catch (error) {
    if (!after || codeOf(error) !== "resource_missing") throw error;
    // The object that it stopped at has been deleted since.
    await removeMark(db, mark);
    yield* backfill(parts, job);
  }
}

/** A listed object may already be out of date, so it only ever fills a gap. All else is left to a refresh. */
async function take({ db, reader }: SyncParts, target: Target, object: JsonObject, follows: Follow[]): Promise<void> {
  const write = toWrite(target, object, { deleted: false, follows, keyMark: reader.keyMark, livemode: db.livemode });
  if ((await writeCopy(db, null, write)) || (await isErased(db, object))) return;
  const same = (await readCopy(db, target))?.fingerprint === write.fingerprint;
  if (!same || write.followers.length > 0) await queueRefresh(db, target, refreshRun(target, follows));
}
