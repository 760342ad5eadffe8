import { readFileSync } from "node:fs";
import { digest } from "../util/text.js";

const MAX_NAMES = 1000;

/**
 * Tells whether a step was finished by the code that is running now. A step is stored with three digests: of the
 * handler's text, of the file that calls the step, and of its callback's text.
 */
export class HandlerCode {
  /** By the text of a step's callback, so that each place in the code is looked up once. */
  readonly #codes = new Map<string, string>();
  /** The names that this code has been seen to use. */
  readonly #names = new Set<string>();

  /** `handlers` has the digest of each handler of this code. */
  constructor(
    private readonly handler: string,
    private readonly handlers: ReadonlyMap<string, string>,
  ) {}

  /** What to store with the step that is being started through the function `entry`. */
  ofStep(callback: unknown, entry: Function): string {
    const text = String(callback);
    const code =
      this.#codes.get(text) ??
      [this.handlers.get(this.handler), digestOfCode(textOfCaller(entry)), digestOfCode(text)].join(" ");
    this.#codes.set(text, code);
    return code;
  }

  noteName(name: string): void {
    if (this.#names.size < MAX_NAMES) this.#names.add(withoutIds(name));
  }

  /** Whether a finished step may be the step that is starting with `code`, under an earlier name. */
  mayBeRenamed(finished: { name: string | null; code: string | null }, code: string): boolean {
    const [handler, file, callback] = finished.code?.split(" ") ?? [];
    if (![...this.#codes.values()].some((current) => current.startsWith(`${handler} ${file} `))) return true;
    // The name can come from a file that no digest covers. Then the same callback has a name that this code has never used.
    return code.endsWith(` ${callback}`) && !this.#names.has(withoutIds(finished.name ?? ""));
  }

  /** Whether the step that is starting with `code` may have moved here from a handler that has since changed. */
  mayBeMoved(finished: { handler: string; code: string | null }, code: string): boolean {
    const [handler, , callback] = finished.code?.split(" ") ?? [];
    const now = this.handlers.get(finished.handler);
    return code.endsWith(` ${callback}`) && now !== undefined && now !== handler;
  }
}

export function digestOfCode(code: unknown): string {
  return digest(String(code)).slice(0, 8);
}

/** The steps of a loop differ only in their ids. */
function withoutIds(name: string): string {
  return name.replace(/[\w-]*\d[\w-]*|[a-z]+_\w{8,}/g, "");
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
