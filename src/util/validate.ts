import { closest, distance } from "fastest-levenshtein";
import * as z from "zod";
import { InboxError } from "./errors.js";

/** An object of options that refuses a misspelt key, with a suggestion. */
export function optionsObject<Shape extends z.ZodRawShape>(shape: Shape) {
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === "unrecognized_keys"
        ? issue.keys.map((key) => `unknown option "${key}". ${suggest(key, Object.keys(shape))}`).join(" ")
        : undefined,
  });
}

export function suggest(word: string, known: readonly string[]): string {
  if (known.length === 0) return "There are none.";
  const nearest =
    known.find((name) => name.length > 3 && word.toLowerCase().includes(name.toLowerCase())) ?? closest(word, known);
  const near = word.toLowerCase().includes(nearest.toLowerCase()) || distance(word, nearest) <= 3;
  return near ? `Did you mean "${nearest}"?` : `Choose from: ${known.join(", ")}.`;
}

export function aFunction<Fn>(): z.ZodType<Fn> {
  return z.custom<Fn>((value) => typeof value === "function", "expected a function");
}

/** A positive number of milliseconds that a timer can wait. */
export const milliseconds = z
  .int()
  .positive()
  .max(2 ** 31 - 1);

/** Parses the options of the function called `where`, or throws `invalid_option`. */
export function validate<Schema extends z.ZodType>(where: string, schema: Schema, value: unknown): z.output<Schema> {
  // Most are checked once, so compiling the check would only slow a cold start.
  const result = schema.safeParse(value, { jitless: true });
  if (result.success) return result.data;
  const problems = result.error.issues.map(({ path, message }) =>
    path.length > 0 ? `${path.join(".")}: ${message}` : message,
  );
  throw new InboxError("invalid_option", `${where}: ${problems.join("; ")}`);
}
