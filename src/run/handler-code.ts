import { readFileSync } from "node:fs";
import { digest } from "../util/text.js";

/**
 * Tells whether a step was finished by the code that is running now. Code is known by the handler's text and by the
 * file that calls the step, since a handler often leaves its steps to another module.
 */
export class HandlerCode {
  readonly #handler: string;
  /** By the text of a step's callback, so that each place in the code is looked up once. */
  readonly #codes = new Map<string, string>();

  constructor(handlerText: string) {
    this.#handler = digest(handlerText).slice(0, 8);
  }

  /** What to store with the step that is being started through the function `entry`. */
  ofStep(callback: unknown, entry: Function): string {
    const text = String(callback);
    const code = this.#codes.get(text) ?? this.#handler + digest(textOfCaller(entry)).slice(0, 8);
    this.#codes.set(text, code);
    return code;
  }

  isCurrent(code: string | null): boolean {
    return [...this.#codes.values()].some((current) => current === code);
  }
}

function textOfCaller(entry: Function): string {
  const prepare: unknown = Reflect.get(Error, "prepareStackTrace");
  const trace: { stack?: string } = {};
  try {
    Error.prepareStackTrace = (_, [caller]) => caller?.getFileName();
    Error.captureStackTrace(trace, entry);
    const file = trace.stack ?? "";
    return readFileSync(file.startsWith("file:") ? new URL(file) : file, "utf8");
  } catch {
    return ""; // The code is not in a file, so only the handler's text counts.
  } finally {
    Reflect.set(Error, "prepareStackTrace", prepare);
  }
}
