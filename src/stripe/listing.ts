import type { JsonObject } from "../util/json.js";
import { KINDS, type Kind } from "./kinds.js";
import { completeObject } from "./objects.js";
import type { Reader, ReadOptions } from "./reader.js";

export function patientRead(account: string | null): ReadOptions {
  return { account, patienceMs: 120_000 };
}

/** Pages of all objects of a kind, newest first, each as a refresh would read it. */
export async function* listObjects(
  reader: Reader,
  kind: Kind,
  read: ReadOptions,
  filter: Record<string, string> = {},
): AsyncGenerator<JsonObject[]> {
  const { path, listFilter } = KINDS[kind];
  for await (const page of reader.pages(path, { ...listFilter, ...filter }, read)) {
    const objects: JsonObject[] = [];
    for (const object of page) objects.push(await completeObject(reader, kind, object, read));
    yield objects;
  }
}
