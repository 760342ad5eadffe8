import type { JsonObject } from "../util/json.js";
import { storable, storableJson } from "../util/text.js";
import type { Execute } from "../util/transaction.js";
import type { Database } from "./database.js";
import type { HeldRun } from "./runs.js";

/** Ids are unique only within an account and a kind. */
export interface ObjectKey {
  kind: string;
  id: string;
  account: string | null;
}

interface Copy<Data = JsonObject> {
  data: Data;
  deleted: boolean;
  fingerprint: string;
  /** Which API key it was read with. */
  keyDigest: string;
}

interface StoredCopy<Data = JsonObject> extends Copy<Data> {
  /** For each `onChange` handler, the version of its newest run. */
  queuedVersions: Record<string, number>;
}

export interface FollowerRun {
  handler: string;
  lane: string;
  /** For a handler that runs once for an object, the key under which that is remembered. */
  once?: string;
}

export interface CopyWrite extends ObjectKey, Copy {
  customerId: string | null;
  email: string | null;
  followers: FollowerRun[];
}

/** With no run, it only adds an object that is entirely new to the inbox. Resolves to whether it wrote. */
export async function writeCopy(db: Database, run: HeldRun | null, write: CopyWrite): Promise<boolean> {
  const { followers, account, customerId, keyDigest, ...rest } = write;
  const copy = { ...rest, account: account ?? "", customer_id: customerId, key_mark: keyDigest };
  const { written } = await db.one<{ written: boolean }>(
    "select stripe_inbox.write_copy($1, $2, $3, $4, $5) as written",
    [db.livemode, run?.id, run?.token, storableJson(copy), storableJson(followers)],
  );
  return written;
}

export async function readCopy<Data = JsonObject>(
  db: Database,
  key: ObjectKey,
  execute: Execute = db.execute,
): Promise<StoredCopy<Data> | null> {
  const [copy] = await execute<StoredCopy<Data>>(
    db.inline(
      `select data, deleted, fingerprint::text, key_mark as "keyDigest", told as "queuedVersions" from stripe_inbox._objects
       where livemode = $1 and kind = $2 and id = $3 and account = $4`,
      [db.livemode, key.kind, storable(key.id), key.account ?? ""],
    ),
  );
  return copy ?? null;
}

/** Newest first, without tombstones. */
export async function listCopies<Data>(
  db: Database,
  { kind, account, customer }: { kind: string; account: string | null; customer: string | null },
  execute: Execute = db.execute,
): Promise<Data[]> {
  const rows = await execute<{ data: Data }>(
    db.inline(
      `select data from stripe_inbox._objects
       where livemode = $1 and kind = $2 and account = $3 and ($4::text is null or customer_id = $4) and not deleted
       order by data -> 'created' desc, id desc`,
      [db.livemode, kind, account ?? "", customer && storable(customer)],
    ),
  );
  return rows.map((row) => row.data);
}

/** The fingerprint of each copy of a kind that is not a tombstone, by id. */
export async function readFingerprints(
  db: Database,
  kind: string,
  account: string | null,
): Promise<Map<string, string>> {
  const rows = await db.queryAside<{ id: string; fingerprint: string }>(
    "select id, fingerprint from stripe_inbox._objects where livemode = $1 and kind = $2 and account = $3 and not deleted",
    [db.livemode, kind, account ?? ""],
  );
  return new Map(rows.map((row) => [row.id, row.fingerprint]));
}

export async function isErased(db: Database, object: JsonObject): Promise<boolean> {
  const { erased } = await db.one<{ erased: boolean }>("select stripe_inbox.is_erased($1, $2) as erased", [
    db.livemode,
    storableJson(object),
  ]);
  return erased;
}
