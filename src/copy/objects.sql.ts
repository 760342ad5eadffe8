import type { Database } from "../db/database.js";
import type { JsonObject } from "../util/json.js";
import { storable, storableJson } from "../util/text.js";
import type { Execute } from "../util/transaction.js";

/** Ids are unique only within an account and a kind. */
export interface ObjectKey {
  kind: string;
  id: string;
  account: string | null;
}

export interface Copy<Data = JsonObject> {
  data: Data;
  deleted: boolean;
  fingerprint: string;
  /** Which API key it was read with. */
  keyDigest: string;
  /** The fields that were expanded. */
  expanded: string[] | null;
}

export interface StoredCopy<Data = JsonObject> extends Copy<Data> {
  version: number;
  /** When it last changed, in Unix seconds. Null if it has not since it was first copied. */
  changedAt: number | null;
  /** For each `onChange` handler, the version of its newest run. */
  queuedVersions: Record<string, number>;
}

export async function readCopy<Data = JsonObject>(
  db: Database,
  key: ObjectKey,
  execute: Execute = db.execute,
): Promise<StoredCopy<Data> | null> {
  const [copy] = await execute<StoredCopy<Data>>(
    db.inline(
      `select data, deleted, fingerprint::text, key_digest as "keyDigest", to_json(expanded) as expanded, version,
         extract(epoch from changed_at)::float8 as "changedAt", queued_versions as "queuedVersions"
       from stripe_inbox._objects where livemode = $1 and kind = $2 and id = $3 and account = $4`,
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
       where livemode = $1 and kind = $2 and account = $3 and not deleted
         and ($4::text is null or customer_id = $4 or data ->> 'customer_account' = $4)
       order by data -> 'created' desc, id desc`,
      [db.livemode, kind, account ?? "", customer && storable(customer)],
    ),
  );
  return rows.map((row) => row.data);
}

/** Those of these objects that have a copy, by id. */
export async function readCopies(
  db: Database,
  kind: string,
  account: string | null,
  ids: string[],
): Promise<Map<string, StoredCopy>> {
  const rows = await db.query<StoredCopy & { id: string }>(
    `select id, data, deleted, fingerprint::text, key_digest as "keyDigest", to_json(expanded) as expanded, version,
       extract(epoch from changed_at)::float8 as "changedAt", queued_versions as "queuedVersions"
     from stripe_inbox._objects where livemode = $1 and kind = $2 and account = $3 and id = any ($4)`,
    [db.livemode, kind, account ?? "", ids],
  );
  return new Map(rows.map((row) => [row.id, row]));
}

/** Of the copies of a kind that are not tombstones. */
export async function listCopiedIds(db: Database, kind: string, account: string | null): Promise<Set<string>> {
  const rows = await db.queryAside<{ id: string }>(
    "select id from stripe_inbox._objects where livemode = $1 and kind = $2 and account = $3 and not deleted",
    [db.livemode, kind, account ?? ""],
  );
  return new Set(rows.map((row) => row.id));
}

export async function isErased(db: Database, object: JsonObject): Promise<boolean> {
  const { erased } = await db.one<{ erased: boolean }>("select stripe_inbox.is_erased($1, $2) as erased", [
    db.livemode,
    storableJson(object),
  ]);
  return erased;
}

export function hasExpansions({ expanded, deleted }: Pick<Copy, "expanded" | "deleted">, needed: string[]): boolean {
  return deleted || needed.every((path) => expanded?.includes(path));
}
