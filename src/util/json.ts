export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** The value at a path of keys, or undefined wherever the path ends early. */
export function at(value: unknown, ...path: string[]): unknown {
  return path.reduce((parent, key) => (isObject(parent) ? parent[key] : undefined), value);
}

/** The non-empty string at a path of keys, or null. */
export function textAt(value: unknown, ...path: string[]): string | null {
  const found = at(value, ...path);
  return typeof found === "string" && found !== "" ? found : null;
}

/** Stripe's events are about ten deep. Indenting JSON takes its length times its depth, and walking it takes stack. */
export const MAX_DEPTH = 64;

/** It reads the text, since parsing one that is very deep takes a hundred times its size. */
export function isTooDeep(json: string): boolean {
  let [depth, inString] = [0, false];
  for (let index = 0; index < json.length && depth <= MAX_DEPTH; index++) {
    const sign = json[index];
    if (sign === "\\") index++;
    else if (sign === '"') inString = !inString;
    else if (!inString && (sign === "[" || sign === "{")) depth++;
    else if (!inString && (sign === "]" || sign === "}")) depth--;
  }
  return depth > MAX_DEPTH;
}

/** As `JSON.stringify`, but of a query's result it keeps only the rows and their count. */
export function toJson(value: unknown): string | undefined {
  return JSON.stringify(value, (_, part: unknown) =>
    isObject(part) && "command" in part && "rowCount" in part && Array.isArray(part.rows) && Array.isArray(part.fields)
      ? { rows: part.rows, rowCount: part.rowCount }
      : part,
  );
}

/** What is left of a `T` after `toJson` and `JSON.parse`: a `Date` is a string, a method is gone. */
export type Jsonified<T> = unknown extends T
  ? T
  : T extends { command: unknown; fields: unknown[]; rows: infer Rows; rowCount: infer Count }
    ? { rows: Jsonified<Rows>; rowCount: Count }
    : T extends { toJSON(): infer Json }
      ? Jsonified<Json>
      : T extends string | number | boolean | null | undefined | void
        ? T
        : T extends bigint | symbol | Function
          ? never
          : T extends ReadonlyMap<unknown, unknown> | ReadonlySet<unknown>
            ? Record<string, never>
            : T extends readonly unknown[]
              ? {
                  [Index in keyof T]: undefined extends T[Index]
                    ? Jsonified<NonNullable<T[Index]>> | null
                    : Jsonified<T[Index]>;
                }
              : { [Key in keyof T as T[Key] extends Function ? never : Key]: Jsonified<T[Key]> };
