import type { Envelope } from "../events/envelope.js";
import { InboxError } from "../util/errors.js";
import { at, isObject, type JsonObject } from "../util/json.js";
import { isKind, KINDS, type Kind } from "./kinds.js";
import { isDeletable, pathOf } from "./paths.js";
import { unexpectedAnswer, type Reader, type ReadOptions } from "./reader.js";

/** The object with its embedded list in full, the stub of a deleted one, or null for a 404. */
export async function fetchObject(
  reader: Reader,
  kind: Kind,
  id: string,
  options: ReadOptions,
): Promise<JsonObject | null> {
  const object = await fetchAt(reader, `${KINDS[kind].path}/${encodeURIComponent(id)}`, kind, id, options);
  return object && completeObject(reader, kind, object, options);
}

/** Pages the object's embedded list to its end. */
export async function completeObject(
  reader: Reader,
  kind: Kind,
  object: JsonObject,
  options: ReadOptions,
): Promise<JsonObject> {
  const { embedded } = KINDS[kind];
  if (!embedded || object.deleted === true || object.mode === "setup") return object;
  const firstPage = object[embedded.field];
  if (at(firstPage, "has_more") === false) return object;

  const path = embedded.path(encodeURIComponent(String(object.id)));
  const data: JsonObject[] = [];
  for await (const page of reader.pages(path, {}, options)) data.push(...page);
  return {
    ...object,
    [embedded.field]: { object: "list", url: path, ...(isObject(firstPage) && firstPage), has_more: false, data },
  };
}

/** An event's object as Stripe has it now. Null when it has been deleted. */
export async function fetchCurrent(
  reader: Reader,
  envelope: Envelope,
  options: ReadOptions,
): Promise<JsonObject | null> {
  const { kind, objectId, type } = envelope;
  const path = pathOf(envelope);
  if (!path)
    throw new InboxError(
      "not_fetchable",
      `current() cannot be used for ${type}: Stripe has no way to fetch its ${kind ?? "object"}.`,
    );

  // A thin event's name for a kind is not always the object's own, so its answer is checked by id alone.
  const object = await fetchAt(
    reader,
    path,
    envelope.format === "thin" && !isKind(kind) ? null : kind,
    objectId,
    options,
  );
  if (!object && !isDeletable(kind)) throw notFound(kind, objectId);
  if (!object || object.deleted === true) return null;
  return isKind(kind) ? completeObject(reader, kind, object, options) : object;
}

export function notFound(kind: string | null, id: string | null): InboxError {
  return new InboxError(
    "not_found",
    `Stripe has no ${kind} ${id} for this API key. Is the key for the account or sandbox that sent the event?`,
  );
}

async function fetchAt(
  reader: Reader,
  path: string,
  kind: string | null,
  id: string | null,
  options: ReadOptions,
): Promise<JsonObject | null> {
  const object = await reader.get(path, options);
  if (object && ((kind !== null && object.object !== kind) || (id !== null && object.id !== id)))
    throw unexpectedAnswer(path);
  return object;
}

/** An answer whose kind and id have been checked. For the rest of its shape, the SDK's types are all there is to go by. */
export function asTyped<Typed>(object: JsonObject): Typed {
  // oxlint-disable-next-line typescript/consistent-type-assertions
  return object as Typed;
}
