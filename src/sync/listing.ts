import { KINDS, type Kind } from "../api/kinds.js";
import { completeObject } from "../api/objects.js";
import type { Reader, ReadOptions } from "../api/reader.js";
import type { JsonObject } from "../util/json.js";

export function patientRead(account: string | null): ReadOptions {
  return { account, patienceMs: 120_000 };
}

/** Pages of all objects of a kind, newest first, each as a refresh would read it. */
export async function* listObjects(
  reader: Reader,
  kind: Kind,
  account: string | null,
  after: string | null = null,
): AsyncGenerator<JsonObject[]> {
  const { path, listFilter } = KINDS[kind];
  for await (const page of reader.pages(
    path,
    { ...listFilter, ...(after && { starting_after: after }) },
    patientRead(account),
  )) {
    const objects: JsonObject[] = [];
    for (const object of page) objects.push(await completeObject(reader, kind, object, patientRead(account)));
    yield objects;
  }
}
