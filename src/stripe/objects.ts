import type { Envelope } from "../events/envelope.js";
import { InboxError } from "../util/errors.js";
import { at, isObject, type JsonObject } from "../util/json.js";
import { ENTITLEMENTS, isKind, KINDS, type Kind } from "./kinds.js";
import { listWhole } from "./lists.js";
import { isDeletable, pathOf } from "./paths.js";
import { unexpectedAnswer, withQuery, type Reader, type ReadOptions } from "./reader.js";
import { isRefused } from "./refusals.js";

/**
 * The object with its embedded list in full, the stub of a deleted one, or null for a 404. The paths in `ifAllowed` are
 * expanded too, unless Stripe refuses that.
 */
export async function fetchObject(
  reader: Reader,
  kind: Kind,
  id: string,
  options: ReadOptions,
  expand = reader.expansionsOf(kind),
  ifAllowed: string[] = [],
): Promise<JsonObject | null> {
  if (kind === ENTITLEMENTS) {
    const data = await listWhole(reader, kind, { customer: id, expand: inList(expand, "entitlements") }, options);
    return { id, object: kind, customer: id, entitlements: { object: "list", has_more: false, data } };
  }
  const path = `${KINDS[kind].path}/${encodeURIComponent(id)}`;
  const ask = (paths: string[]) => fetchAt(reader, withQuery(path, { expand: paths }), kind, id, options);
  // Stripe gives a Checkout Session's lines only when it is asked to.
  const addsLines = kind === "checkout.session" && !expand.some((one) => one.startsWith("line_items"));
  const more = addsLines ? ["line_items", ...ifAllowed] : ifAllowed;
  const object = await ask([...expand, ...more]).catch((error: unknown) =>
    more.length > 0 && isRefused(error) ? ask(expand) : Promise.reject(error),
  );
  if (addsLines && object?.mode === "setup") delete object.line_items;
  return object && completeObject(reader, kind, object, options, expand);
}

/** Pages the object's embedded list to its end. */
export async function completeObject(
  reader: Reader,
  kind: Kind,
  object: JsonObject,
  options: ReadOptions,
  expand: string[],
): Promise<JsonObject> {
  const { embedded } = KINDS[kind];
  if (!embedded || object.deleted === true || object.mode === "setup") return object;
  const firstPage = object[embedded.field];
  if (at(firstPage, "has_more") === false) return object;

  const path = embedded.path(encodeURIComponent(String(object.id)));
  const data: JsonObject[] = [];
  for await (const page of reader.pages(path, { expand: inList(expand, embedded.field) }, options)) data.push(...page);
  return {
    ...object,
    [embedded.field]: { object: "list", url: path, ...(isObject(firstPage) && firstPage), has_more: false, data },
  };
}

/** The expansions inside an embedded list, as that list takes them when it is read by itself. */
function inList(expand: string[], field: string): string[] {
  return expand.flatMap((path) => (path.startsWith(`${field}.data.`) ? path.slice(field.length + 1) : []));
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
  const object =
    isKind(kind) && objectId
      ? await fetchObject(reader, kind, objectId, options)
      : await fetchAt(reader, path, envelope.format === "thin" ? null : kind, objectId, options);
  if (!object && !isDeletable(kind)) throw notFound(kind, objectId);
  return object?.deleted === true ? null : object;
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

/**
 * An answer whose kind and id have been checked. For the rest of its shape, the SDK's types are all there is to go by.
 */
export function asTyped<Typed>(object: JsonObject): Typed {
  // oxlint-disable-next-line typescript/consistent-type-assertions
  return object as Typed;
}
