import { closeSync, openSync, readSync } from "node:fs";
import { InboxError } from "./errors.js";
import { isTooDeep, MAX_DEPTH } from "./json.js";
import { describeError } from "./text.js";

export const MAX_FILE_MB = 32;

/** It counts as it reads, since a pipe does not tell its size. */
function readBytes(file: string | URL): Buffer {
  const [descriptor, buffer] = [openSync(file, "r"), Buffer.allocUnsafe(2 ** 16)];
  const chunks: Buffer[] = [];
  try {
    for (let total = 0, count; (count = readSync(descriptor, buffer)) > 0;) {
      if ((total += count) > MAX_FILE_MB * 2 ** 20)
        throw new InboxError("usage", `${String(file)} is larger than the limit of ${MAX_FILE_MB} MB.`);
      chunks.push(Buffer.from(buffer.subarray(0, count)));
    }
    return Buffer.concat(chunks);
  } finally {
    closeSync(descriptor);
  }
}

export function readText(file: string | URL): string {
  const text = new TextDecoder().decode(readBytes(file));
  if (text.includes("\0"))
    throw new InboxError("usage", `${String(file)} is not UTF-8 text. If it is UTF-16, save it again as UTF-8.`);
  return text;
}

export function readJson(file: string | URL): { text: string; value: unknown } {
  const text = readText(file);
  if (isTooDeep(text))
    throw new InboxError("usage", `${String(file)} is nested deeper than the limit of ${MAX_DEPTH} levels.`);
  try {
    return { text, value: JSON.parse(text) };
  } catch (error) {
    throw new InboxError("usage", `${String(file)} is not JSON: ${describeError(error)}`);
  }
}
