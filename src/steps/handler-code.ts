import { hash } from "node:crypto";
import { digest } from "../util/text.js";

const COMMENT = /\/\*[^]*?\*\/|\/\/.*/g;
const NAMED_STEP = /\b(?:step|transaction)\(\s*["'`]([^"'`]+)["'`]\s*,/g;

/** One handler of one version of the application. */
export interface HandlerText {
  digest: string;
  /** The names of steps that its text spells out. It can have others. */
  steps: ReadonlySet<string>;
}

export function textOfHandler(handle: unknown): HandlerText {
  const text = String(handle);
  const calls = text.replace(COMMENT, "").matchAll(NAMED_STEP);
  return { digest: digest(text).slice(0, 8), steps: new Set([...calls].flatMap(([, name]) => name ?? [])) };
}

/**
 * Compares this version of the application with the one that finished a step, by the `code` that is stored with the
 * step. That is the digest of its handler's text, and then a word for each other handler: a tag of its name, and either
 * `+` if it spells out the same step, or `=` and the start of its digest. Schema format 2 says nothing of other
 * handlers, and format 1 has no code.
 */
export class HandlerCode {
  readonly #others: { tag: string; text: HandlerText }[];

  constructor(
    private readonly handler: string,
    private readonly handlers: ReadonlyMap<string, HandlerText>,
  ) {
    this.#others = [...handlers].flatMap(([name, text]) => (name === handler ? [] : { tag: tagOf(name), text }));
  }

  /** What to store with the step of this name. */
  ofStep(name: string): string {
    const others = this.#others.map(({ tag, text }) => (text.steps.has(name) ? `${tag}+` : asItIs(tag, text)));
    return [this.handlers.get(this.handler)?.digest, ...others].join(" ");
  }

  /** Whether this handler's text is not known to be the one that finished a step. */
  hasChangedSince(code: string | null): boolean {
    return code?.split(" ")[0] !== this.handlers.get(this.handler)?.digest;
  }

  /**
   * Whether a step that another handler has finished may be our step of that name, in a version where it has moved.
   * The answer is the same whichever version is the newer.
   */
  mayHaveMoved({ handler, name, code }: { handler: string; name: string; code: string | null }): boolean {
    const [ours, theirs] = [this.handlers.get(this.handler), this.handlers.get(handler)];
    const [theirDigest, ...words] = code?.split(" ") ?? [];
    const tag = tagOf(this.handler);
    // One version has the step in both handlers, so these are two steps.
    if (!ours || theirs?.steps.has(name) || words.includes(`${tag}+`)) return false;

    const theirsHadUs = words.some((word) => word.startsWith(`${tag}=`));
    // No version has both handlers. The guard against renamed handlers asks about that.
    if (!theirs) return theirsHadUs;
    // A step that moves changes both handlers, or brings a new one.
    const listsHandlers = code !== null && words.every((word) => /[+=]/.test(word));
    if (listsHandlers && !theirsHadUs) return true;
    return theirs.digest !== theirDigest && !words.includes(asItIs(tag, ours));
  }
}

/** Short, since every step stores one for each handler. */
function tagOf(handler: string): string {
  return hash("sha256", handler, "base64url").slice(0, 4);
}

function asItIs(tag: string, text: HandlerText): string {
  return `${tag}=${text.digest.slice(0, 5)}`;
}
